"""Calibration, from `compile`'s and `refit`'s arguments on."""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from numbers import Real
from pathlib import Path
from typing import Any

from convolt.analysis.profile.estimate import estimate_launches
from convolt.base.arrays import Array
from convolt.base.errors import Error
from convolt.base.notices import say_once
from convolt.base.progress import progress
from convolt.engine.calibrating.samples import count_of, network_inputs
from convolt.engine.core import Core
from convolt.engine.on_gpu import OnGpu
from convolt.engine.starting import start_core
from convolt.model.importing import trial_graph
from convolt.model.network import Network
from convolt.model.options import Options
from convolt.model.source import Source
from convolt.quantise.calibration import Calibration, with_new_ranges
from convolt.quantise.choice import PLANNED_FOR
from convolt.quantise.float_runs import FloatRuns, in_runs
from convolt.quantise.names import is_calibrated, quantised_layers
from convolt.quantise.placement import Placement
from convolt.quantise.statistics import Channels, Statistics
from convolt.quantise.survey import Survey
from convolt.quantise.tensorrt_cache import cached_channels, is_cache
from convolt.runtime import Device

_QUANTISED_OPS = ("DequantizeLinear", "QLinearConv", "QLinearMatMul")
_FEW_SAMPLES = 16
_JUDGED = 16  # the first samples, on which errors are measured


def calibrated(source: Source, options: Options, gpu: Device | None, samples: Any, max_error: Any) -> Source:
    """The source that these options need."""
    if options.precision != "int8":
        raise Error("calibration and max_error apply only to precision='int8'; give that too")
    if max_error is not None and not (isinstance(max_error, Real) and 0 < float(max_error) < math.inf):
        raise Error(f"max_error is {max_error!r}; give a relative error, such as 0.05")
    is_quantised = any(node.op_type in _QUANTISED_OPS for node in source.model.graph.node)
    if samples is None:
        if max_error is None and (is_quantised or is_calibrated(source.model)):
            return source
        raise Error("precision='int8' needs samples of the input; give them as `calibration`, or with --calibration")
    if is_quantised:
        raise Error("the model is quantised already, and has its own scales; leave `calibration` out")
    if max_error and _is_cache(samples):
        raise Error("max_error needs samples to measure the error on, and a calibration cache has none; give samples")
    measurement = _Measurement(source, options, gpu, samples)
    survey = measurement.survey
    channels = measurement.channels(survey.placement(survey.layers).watched, keeps_samples=bool(max_error))
    with progress("Choosing the layers"):
        calibration = Calibration(source.model, survey, channels, measurement.graph, estimate_launches)
    if max_error:
        with FloatRuns(gpu) as runs:
            calibration.keep_within(float(max_error), runs.of_model, measurement.judged)
    result = Source(calibration.model(), source.state_keys, source.name)
    if not quantised_layers(result.model):
        say_once("no layer of this model gains by eight bits, so it runs in float16; `convolt inspect` says why")
    return result


def recalibrated(source: Source, core: Core, samples: Any) -> Source:
    """For a refit, which keeps the choice of layers."""
    network, gpu = core.network, core.backend.gpu if isinstance(core.backend, OnGpu) else None
    if samples is None:
        if network.options.precision == "int8" and quantised_layers(source.model):
            say_once("refit keeps the eight-bit ranges that were calibrated; give `calibration` to measure new ones")
        return source
    if network.options.precision != "int8" or not is_calibrated(source.model):
        raise Error("calibration applies only to an engine that was calibrated; leave it out")
    measurement = _Measurement(source, network.options, gpu, samples)
    channels = measurement.channels(Placement.of(measurement.survey.model).watched)
    return Source(with_new_ranges(source.model, measurement.survey, channels), source.state_keys, source.name)


class _Measurement:
    """The ranges of a model's tensors, from samples or from a cache."""

    def __init__(self, source: Source, options: Options, gpu: Device | None, samples: Any) -> None:
        self._options, self._gpu, self._samples = options, gpu, samples
        network = Network(source, replace(options, precision="fp16", target=None, tier=None), PLANNED_FOR)
        self._batches = None if _is_cache(samples) else network_inputs(samples, start_core(network, None, "cpu"))
        if self._batches is None and network.sizes:
            self.graph = network.bare_graph(network.sizes[0])
        elif self._batches is None:
            self.graph = trial_graph(source.model, network.signature)
        elif first := next(self._batches, None):
            self.graph, self._batches = first[0], chain([first], self._batches)
        else:
            raise Error("calibration has no samples; give 100 or so inputs like those that the engine will see")
        self.survey = Survey(source.model, source.tensors, self.graph)
        self.judged: list[Sequence[Array]] = []

    def channels(self, tensors: Collection[str], keeps_samples: bool = False) -> dict[str, Channels]:
        if self._batches is None:
            return cached_channels(Path(self._samples), self.survey, tensors, bool(self._options.outputs))
        batched, seen = [x.batched for x in self.graph.inputs.values()], 0
        are_blank = True
        total = count_of(self._samples) if any(batched) and not self._options.tile else None
        with FloatRuns(self._gpu) as runs, progress("Calibrating", total) as advance:
            statistics = Statistics(self.survey, tensors, runs.of_model)
            for arrays, count in in_runs(self.survey.model, (arrays for _, arrays in self._batches), batched):
                statistics.add(arrays, count)
                self.judged += [arrays] * (keeps_samples and seen < _JUDGED)
                are_blank = are_blank and all(x.min() == x.max() for x in arrays)
                seen += count
                advance(count)
        if are_blank:
            say_once("every calibration sample is blank, so real inputs will be clipped; give real ones")
        if seen < _FEW_SAMPLES:
            say_once(f"calibration had only {seen} sample(s), so other inputs may be clipped; give 100 or so")
        return statistics.result()


def _is_cache(samples: Any) -> bool:
    return isinstance(samples, str | os.PathLike) and is_cache(Path(samples))
