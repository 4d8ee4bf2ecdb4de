"""Runs a model on ONNX Runtime, also at a batch or size that its file does not declare."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from copy import deepcopy

import numpy as np
import onnx
from onnxruntime import InferenceSession, SessionOptions, get_available_providers

from convolt.base.arrays import Array, Shape
from convolt.base.errors import Error
from convolt.base.limits import within_host_memory
from convolt.base.recent import Recent
from convolt.cpu.respelling import Respellings, apply_respellings, may_need_respelling, respellings
from convolt.cpu.widening import widen_halves
from convolt.graph.from_onnx import declared_inputs, inlined, needed_nodes

_NEWEST_IR_VERSION = 10  # that every supported ONNX Runtime reads; later ones only add dtypes that convolt lacks
_FATAL_ONLY = 4
_SPELLINGS_KEPT, _SHAPES_KEPT = 4, 256
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class RunError(Error):
    """ONNX Runtime took the model, but failed on these inputs."""


class Session:
    """Inputs and outputs go in the model's order. The caller has checked that the model works at their shapes."""

    def __init__(self, model: onnx.ModelProto, prefers_gpu: bool = False) -> None:
        self._inputs = declared_inputs(model)
        self._model, self.is_on_gpu = model, False
        self._providers = [_CUDA, _CPU] if prefers_gpu and _CUDA in get_available_providers() else [_CPU]
        self._by_spelling: Recent[Respellings, InferenceSession] = Recent(_SPELLINGS_KEPT)
        self._spellings: Recent[tuple[Shape, ...], Respellings] = Recent(_SHAPES_KEPT)
        with _as_error("load"):
            self._follows_shapes = may_need_respelling(inlined(model, keeps_kernels=False).graph)
        with suppress(Error) if self._follows_shapes else nullcontext():  # its own spelling may be refused
            self._by_spelling.get((), self._open)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        feed = {
            declared.name: np.asarray(array, declared.dtype, order="C")
            for declared, array in zip(self._inputs, arrays, strict=True)
        }
        session = self._by_spelling.get(self._spelling_for(tuple(x.shape for x in feed.values())), self._open)
        with _as_error("run", RunError):
            return list(session.run(None, feed))

    @within_host_memory()
    def run_samples(self, arrays: Sequence[Array], inputs: Sequence[bool], outputs: Sequence[bool]) -> list[Array]:
        """Run independent samples. `inputs` and `outputs` say which are batched.

        A file with a fixed batch may have that number baked into its nodes, so it gets groups of just that many.
        """
        if not any(inputs):
            return self.run(arrays)
        lead = inputs.index(True)
        shape, batch = self._inputs[lead].shape, len(arrays[lead])
        group = (shape[0] if shape else None) or batch
        if group == batch:
            return self.run(arrays)
        results = []
        for start in range(0, batch, group):
            samples = np.arange(start, start + group).clip(max=batch - 1)  # the last sample fills the last group
            results.append(self.run([x[samples] if batched else x for x, batched in zip(arrays, inputs, strict=True)]))
        return [
            np.concatenate(parts)[: len(parts[0]) // group * batch] if batched else parts[0]
            for parts, batched in zip(zip(*results, strict=True), outputs, strict=True)
        ]

    def _spelling_for(self, shapes: tuple[Shape, ...]) -> Respellings:
        if not self._follows_shapes:
            return ()
        named = {declared.name: shape for declared, shape in zip(self._inputs, shapes, strict=True)}
        return self._spellings.get(shapes, lambda _: respellings(inlined(self._model, keeps_kernels=False), named))

    def _open(self, spelling: Respellings) -> InferenceSession:
        options = SessionOptions()
        options.log_severity_level = _FATAL_ONLY  # its failures come back as exceptions
        # Without VNNI its kernels for uint8 times int8 saturate. With these, a model has the standard's meaning.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        options.add_session_config_entry("session.x64quantprecision", str(int(_multiplies_uint8(self._model.graph))))
        with _as_error("load"):
            opened = _with_open_shapes(self._model, {declared.name for declared in self._inputs})
            apply_respellings(opened.graph, spelling)
            # Model Optimizer mixes float16 and float32 in one node, and float16 would round to other levels.
            if any(node.op_type == "DequantizeLinear" for node in opened.graph.node):
                widen_halves(opened.graph, "convolt.wide/")
            # It would also fold the constants of a branch that is not taken, whose sizes nothing has checked.
            disabled = ["ConstantFolding"] if any(node.op_type == "If" for node in opened.graph.node) else []
            session = InferenceSession(
                opened.SerializeToString(), options, self._providers, disabled_optimizers=disabled
            )
        self.is_on_gpu = _CUDA in session.get_providers()
        return session


def _multiplies_uint8(graph: onnx.GraphProto) -> bool:
    """Told to be exact for those, ONNX Runtime refuses a product of int8."""
    zero_points = {node.input[2] for node in graph.node if node.op_type.startswith("QLinear") and len(node.input) > 2}
    return any(x.name in zero_points and x.data_type == onnx.TensorProto.UINT8 for x in graph.initializer)


def _with_open_shapes(model: onnx.ModelProto, inputs: set[str]) -> onnx.ModelProto:
    """ONNX Runtime refuses other sizes than the declared ones, and folds those into the graph."""
    opened = onnx.ModelProto()
    opened.CopyFrom(inlined(model, keeps_kernels=False))
    opened.ir_version = min(model.ir_version, _NEWEST_IR_VERSION)
    for value in opened.graph.input:
        if value.name in inputs:
            for size in value.type.tensor_type.shape.dim:
                size.Clear()
    _strip(opened.graph)
    return opened


def _strip(graph: onnx.GraphProto) -> None:
    """Of its shapes, and of the nodes that no output needs: ONNX Runtime would run those, at any size."""
    needed = needed_nodes(graph)
    if len(needed) < len(graph.node):
        kept = [deepcopy(node) for node in needed]
        graph.ClearField("node")
        graph.node.extend(kept)
    graph.ClearField("value_info")
    for value in graph.output:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _strip(attribute.g)


@contextmanager
def _as_error(action: str, kind: type[Error] = Error) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its exceptions have no common base of their own
        raise kind(f"ONNX Runtime, which stands in for the GPU, cannot {action} the model: {error}") from error
