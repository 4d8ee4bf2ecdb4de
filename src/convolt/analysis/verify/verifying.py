"""Compares an engine with ONNX Runtime's float32 run of its source, and explains a mismatch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from convolt.analysis.verify import choices, host_memory
from convolt.analysis.verify.comparison import magnitude
from convolt.analysis.verify.findings import Difference, Fault, Findings
from convolt.analysis.verify.reference import Reference
from convolt.analysis.verify.repair import first_fault, kept_in_order, repairs
from convolt.analysis.verify.simulation import Simulation, simulate
from convolt.base.arrays import Array, Precision, Shape
from convolt.base.dtypes import STORED_TYPES
from convolt.base.errors import Error
from convolt.base.target import Target
from convolt.base.text import quote_layers
from convolt.compiler.program import require_kept_layers
from convolt.graph.from_onnx import import_model
from convolt.graph.graph import Graph
from convolt.graph.ops.custom import Custom
from convolt.graph.ops.eight_bits import LEVEL_TYPES, last_function
from convolt.graph.rewrites import optimise
from convolt.quantise.names import quantised_layers

_TOLERANCES = {"fp16": 1e-2, "bf16": 8e-2, "fp32": 1e-4}  # relative L2 errors; bfloat16 has 3 bits fewer
_HALF_OUTPUT_TOLERANCE = 1e-3
_EIGHT_BIT_TOLERANCE = 0.25  # even against the quantised model, as each level that rounds the other way tips many more
_MARGIN = 2  # a simulation rounds as the GPU does but sums in another order, so it gets another error of the same size
_UNSEEN_ALLOWANCE = 3  # most of what a head reads is background, which reaches no result
_HARMLESS = "The network's own outputs are a little past the tolerance, but the head makes the same of them."
_BLENDED = (
    "This input ran as several tiles that fade into one another, and the reference ran on the whole image. A larger "
    "tile or overlap brings them closer. To check the kernels alone, verify an input that fits in one tile."
)
_ALREADY_QUANTISED = (
    "The model is already quantised, so the reference rounds to eight bits too. To see what quantisation cost, compare "
    "the outputs with those of the float model."
)
_NOISE_WARNING = (
    "The input was noise from 0 to 1. A trained network can be far less exact on that than on real data, "
    "so check a real input before you change anything."
)


@dataclass(frozen=True)
class Candidate:
    """An engine, with the inputs to check it on."""

    device: str
    device_name: str
    model: onnx.ModelProto
    graph: Graph  # for just these inputs
    inputs: dict[str, Array]
    output_dtypes: Sequence[str]
    precision: Precision
    target: Target
    run: Callable[[Sequence[str]], Sequence[Array]] | None  # on the GPU, with these layers kept in float32
    with_model: Callable[[onnx.ModelProto], "Candidate"]  # the same build, of a model with further outputs
    is_seeded: bool = False
    is_blended: bool = False  # it runs in tiles whose overlap is too small to give just the untiled result
    # For an engine with a head: whether that makes the same of these outputs as of the reference's, within a tolerance.
    has_same_outcome: Callable[[Sequence[Array], Sequence[Array], float], bool] | None = None
    harm: Callable[[], dict[str, float]] = dict  # as in `Findings`

    @property
    def is_quantised(self) -> bool:
        return any(last_function(node) in LEVEL_TYPES for node in self.graph.nodes)


def verify(candidate: Candidate, tolerance: float | None) -> Findings:
    if tolerance is None and candidate.is_quantised:
        tolerance = _EIGHT_BIT_TOLERANCE
    elif tolerance is None:
        gives_halves = "float16" in candidate.output_dtypes
        tolerance = max(_TOLERANCES[candidate.precision], _HALF_OUTPUT_TOLERANCE if gives_halves else 0)
    if lack := _shortage(candidate, host_memory.REFERENCE if candidate.run else host_memory.SIMULATION):
        raise Error(f"the float32 reference {lack}")
    report = _Check(candidate, tolerance).report()
    if candidate.is_seeded and report.fault and report.fault.kind != "overflow":
        return replace(report, diagnosis=(_NOISE_WARNING, *report.diagnosis))
    return report


def _shortage(candidate: Candidate, factor: float) -> str | None:
    def graph_at(shapes: Mapping[str, Shape]) -> Graph:
        return import_model(candidate.model, shapes, [name for name, x in candidate.graph.inputs.items() if x.batched])

    return host_memory.shortage(candidate.graph, factor, graph_at)


class _Check:
    def __init__(self, candidate: Candidate, tolerance: float) -> None:
        self.candidate, self.tolerance = candidate, tolerance
        self.reference = Reference(candidate.model, candidate.graph, list(candidate.inputs.values()), tolerance)

    def report(self) -> Findings:
        candidate = self.candidate
        results, simulation = self._run()
        outputs = self._compare(results)
        if not self._pass(outputs) and choices.top_k_nodes(self.reference.model):
            candidate = self.candidate = candidate.with_model(choices.showing_choices(self.reference.model))
            shown, simulation = self._run()
            outputs = self._compare([*results, *shown[len(results) :]])
        matches = self._pass(outputs)
        report = Findings(candidate.device, candidate.device_name, not candidate.run, matches, self.tolerance, outputs)
        if candidate.is_blended and not matches:
            return replace(report, diagnosis=(_BLENDED,))
        if candidate.is_quantised:
            diagnosis = *self._eight_bit_advice(matches), *self._doubts()
            return replace(report, diagnosis=diagnosis, agreement=self._agreement(results), harm=candidate.harm())
        if matches:
            return replace(report, diagnosis=self._doubts())
        if self._is_harmless(results, outputs):
            return replace(report, matches=True, diagnosis=(_HARMLESS,))
        if reason := self._output_overflow() or self._no_room(simulation):
            return replace(report, diagnosis=(reason,))
        return self._diagnose(report, simulation or self._simulate(optimise(candidate.graph)))

    def _is_harmless(self, results: Sequence[Array], outputs: Mapping[str, Difference]) -> bool:
        same_outcome, references = self.candidate.has_same_outcome, list(self.reference.outputs.values())
        is_near = self._pass(outputs, 1 / _UNSEEN_ALLOWANCE)
        return bool(same_outcome and is_near and same_outcome(results, references, self.tolerance))

    def _diagnose(self, report: Findings, simulation: Simulation) -> Findings:
        sought = self.tolerance / _MARGIN
        fault = first_fault(simulation, sought)
        if fault is None:
            return replace(report, diagnosis=(self._unexplained(simulation),))
        cause = _explain(fault, simulation.narrow)
        for repaired in repairs(simulation, sought, self._simulate):
            if self._pass(self._compare_simulated(repaired), _MARGIN):
                names = kept_in_order(repaired.graph)
                outputs = self._compare(self.candidate.run(names)) if self.candidate.run else None
                outputs = outputs or self._compare_simulated(repaired)
                if self._pass(outputs):
                    worst = max(each.error for each in outputs.values())
                    fix = f"With these layers kept in float32 it matches, with a relative error of {worst:.2g}:"
                    return replace(
                        report, fault=fault, keep_fp32=names, diagnosis=(cause, *_price(repaired.graph), fix)
                    )
        fix = "No short list of layers was found to fix it; build with precision='fp32'."
        return replace(report, fault=fault, diagnosis=(cause, fix))

    def _agreement(self, results: Sequence[Array]) -> dict[str, float]:
        pairs = zip(self.reference.outputs.items(), results, strict=False)
        return {name: float(np.mean(x.argmax(1) == result.argmax(1))) for (name, x), result in pairs if _are_scores(x)}

    def _eight_bit_advice(self, matches: bool) -> Iterator[str]:
        if self.candidate.is_seeded:
            yield "The input was noise. Eight-bit ranges suit only inputs like the samples, so check a real one."
        if not quantised_layers(self.candidate.model):
            yield _ALREADY_QUANTISED
        elif not matches:
            yield "Calibrate on more samples like this input, or give max_error to keep the worst layers in float16."

    def _unexplained(self, simulation: Simulation) -> str:
        if self._pass(self._compare_simulated(simulation)):
            if own := sorted({x.op.kernel.name for x in simulation.graph.nodes if isinstance(x.op, Custom)}):
                return f"Rounding does not explain this, so compare your kernel for {', '.join(own)} with its meaning."
            return (
                f"Rounding to {simulation.narrow} does not explain this. If the model itself does not magnify the last "
                "bits of a sum, it is a fault in one of convolt's kernels: please report it, with the model."
            )
        return (
            "Even in float32, convolt's reading of the model differs from ONNX Runtime's. If the tolerance is not "
            "below float32's own error, one of the two has a fault: please report it, with the model."
        )

    def _doubts(self) -> tuple[str, ...]:
        names = [name for name, x in self.reference.outputs.items() if x.size and not np.isfinite(x).any()]
        return tuple(f"But all of {name!r} is NaN or infinite in the reference too; check the input." for name in names)

    def _output_overflow(self) -> str | None:
        for (name, reference), dtype in zip(self.reference.outputs.items(), self.candidate.output_dtypes, strict=False):
            if dtype == "float16" and (largest := magnitude(reference)) > STORED_TYPES[dtype].largest:
                return f"Output {name!r} reaches {largest:.3g}, which float16 cannot hold; use output_dtype='float32'."
        return None

    def _no_room(self, simulation: Simulation | None) -> str | None:
        lack = None if simulation else _shortage(self.candidate, host_memory.SIMULATION)
        return lack and f"Finding the layer {lack}"

    def _simulate(self, graph: Graph) -> Simulation:
        require_kept_layers(graph)
        return simulate(graph, self.candidate.inputs, self.candidate.precision, self.candidate.target)

    def _run(self) -> tuple[Sequence[Array], Simulation | None]:
        if self.candidate.run:
            return self.candidate.run(kept_in_order(self.candidate.graph)), None
        simulation = self._simulate(optimise(self.candidate.graph))
        return self._results_of(simulation), simulation

    def _results_of(self, simulation: Simulation) -> list[Array]:
        pairs = zip(simulation.outputs.values(), self.candidate.output_dtypes, strict=True)
        with np.errstate(over="ignore"):
            return [output.astype(dtype) for output, dtype in pairs]

    def _compare_simulated(self, simulation: Simulation) -> dict[str, Difference]:
        return self._compare(self._results_of(simulation))

    def _compare(self, results: Sequence[Array]) -> dict[str, Difference]:
        batched = [node.batched for node in self.candidate.graph.outputs.values()]
        return self.reference.compare(results, batched[len(self.reference.outputs) :])

    def _pass(self, outputs: Mapping[str, Difference], margin: float = 1) -> bool:
        return all(each.is_within(self.tolerance / margin) for each in outputs.values())


def _are_scores(output: Array) -> bool:
    """A row for each sample, with a score for each class."""
    return output.dtype.kind == "f" and output.ndim > 1 and output.size == len(output) * output.shape[1] > len(output)


def _price(graph: Graph) -> list[str]:
    convolutions = [node for node in graph.nodes if node.images]
    kept = sum(map(graph.is_kept_in_fp32, convolutions))
    if 2 * kept <= len(convolutions):
        return []
    return [f"The fix takes {kept} of its {len(convolutions)} convolutions, so precision='fp32' may be as good."]


def _explain(fault: Fault, dtype: str) -> str:
    layer = quote_layers(fault.layers) if fault.layers else "an unnamed one"
    if fault.kind == "overflow":
        end = f"{dtype} ends at {STORED_TYPES[dtype].largest:,.5g}"
        return f"The first layer to overflow is {layer}: values reach {fault.largest:.3g}, and {end}."
    if fault.kind == "underflow":
        return f"The first layer to underflow is {layer}: values stay under {fault.largest:.3g}, too small for {dtype}."
    return f"The first layer to drift is {layer}: in simulated {dtype} its relative error is {fault.error:.2g}."
