"""Fit the cost model's rates to the sweep, leaving every fourth layer out: python -m benchmarks.tiles.fit"""

import argparse
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.tiles.records import SWEEP, Record, read_sweep
from convolt.base.target import Target
from convolt.kernels.conv_hopper.cost import RATES_FILE, Purpose, counts, fitted_rates, predict

TARGET = Target.named("sm_90")
_FORGIVEN: dict[Purpose, float] = {"order": 0.95, "time": 0.6}  # of the error that all of a layer's tilings share


class Measurements:
    def __init__(self, records: Sequence[Record]) -> None:
        timed = [(index, *entry) for index, record in enumerate(records) for entry in record.schedules(TARGET)]
        rows = [counts(schedule) for _, schedule, _ in timed]
        self.counts = {name: np.array([row[name] for row in rows], float) for name in rows[0]}
        self.layer = np.array([index for index, _, _ in timed])
        self.times = np.array([time for _, _, time in timed])
        self.best = np.array([self.times[self.layer == index].min() for index in range(len(records))])

    def misfit(self, rates: Mapping[str, float], forgiven: float) -> np.ndarray:
        """A layer's faster tilings weigh most. A slow one counts in full only if the model takes it for faster."""
        error = np.log(predict(self.counts, rates) / self.times)
        closeness = (self.best[self.layer] / self.times) ** 4
        shared = (np.bincount(self.layer, closeness * error) / np.bincount(self.layer, closeness))[self.layer]
        own = error - forgiven * shared
        return own * np.where(own < 0, 1, closeness)

    def regrets(self, rates: Mapping[str, float]) -> np.ndarray:
        """For each layer, how much slower the model's choice is than the fastest that was measured."""
        predicted = predict(self.counts, rates)
        chosen = [self.times[self.layer == i][predicted[self.layer == i].argmin()] for i in range(len(self.best))]
        return chosen / self.best - 1


def split(records: Sequence[Record]) -> tuple[Measurements, Measurements]:
    """The layers to fit to, and those that are left out."""
    return Measurements([record for i, record in enumerate(records) if i % 4]), Measurements(records[::4])


def fit(measurements: Measurements, purpose: Purpose) -> dict[str, float]:
    from scipy.optimize import least_squares

    names, start = list(fitted_rates(purpose)), np.log(list(fitted_rates(purpose).values()))

    def misfit(logarithms: np.ndarray) -> np.ndarray:
        """A weak pull towards the present rates settles those that the sweep says nothing about."""
        rates = dict(zip(names, np.exp(logarithms), strict=True))
        return np.concatenate([measurements.misfit(rates, _FORGIVEN[purpose]), 0.03 * (logarithms - start)])

    most = [np.log(12) if name.endswith("sharpness") else np.inf for name in names]
    solution = least_squares(misfit, np.minimum(start, most), bounds=(-np.inf, most), loss="soft_l1", f_scale=0.1)
    return {name: float(f"{rate:.4g}") for name, rate in zip(names, np.exp(solution.x), strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweep", nargs="?", type=Path, default=SWEEP)
    fitted, left_out = split(read_sweep(parser.parse_args().sweep))
    rates = {purpose: fit(fitted, purpose) for purpose in _FORGIVEN}
    RATES_FILE.write_text(json.dumps(rates, indent=1) + "\n")
    for label, measurements in ("fitted", fitted), ("left out", left_out):
        regrets = measurements.regrets(rates["order"])
        print(f"{len(regrets)} layers {label}: {regrets.mean():.1%} slower than the best, {regrets.max():.0%} at worst")


if __name__ == "__main__":
    main()
