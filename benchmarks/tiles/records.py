"""The sweep's file: a line that says where it was measured, then one for each layer."""

import json
from dataclasses import astuple, dataclass
from pathlib import Path

from benchmarks.tiles.layers import Layer
from convolt.base.target import Target
from convolt.kernels.conv_hopper.tiling import Schedule, Tiling, Walk

SWEEP = Path(__file__).parents[1] / "results" / "tiles.jsonl"


@dataclass(frozen=True)
class Record:
    layer: Layer
    microseconds: dict[Tiling, float]

    def line(self) -> str:
        timings = [[*astuple(tiling), round(time, 2)] for tiling, time in self.microseconds.items()]
        return json.dumps({"layer": astuple(self.layer), "timings": timings}, separators=(",", ":"))

    def schedules(self, target: Target) -> list[tuple[Schedule, float]]:
        problem = self.layer.lowered(target, {}).problem
        return [(Schedule(problem, tiling, target), time) for tiling, time in self.microseconds.items()]


def read_sweep(path: Path = SWEEP) -> list[Record]:
    records = []
    for entry in map(json.loads, path.read_text().splitlines()[1:]):
        timings = {
            Tiling(Walk(walk), *fields, fold and tuple(fold)): time for walk, *fields, fold, time in entry["timings"]
        }
        records.append(Record(Layer(*entry["layer"]), timings))
    return records
