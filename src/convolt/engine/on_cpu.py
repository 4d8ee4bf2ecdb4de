"""An engine's work where there is no GPU."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from convolt.base.arrays import Array, format_shape
from convolt.base.errors import Error
from convolt.base.notices import say_once
from convolt.engine.host import empty, shape_for
from convolt.engine.network import Network
from convolt.engine.recent import Recent
from convolt.engine.signature import Shapes
from convolt.plan.plan import Port

if TYPE_CHECKING:
    from convolt.cpu.session import Session

_SIZES_KEPT = 64  # a runner is only shapes


class OnCpu:
    device = "cpu"
    device_name = "ONNX Runtime"

    def __init__(self, network: Network, was_asked_for: bool) -> None:
        self._network, self._was_asked_for = network, was_asked_for
        self._runners: Recent[Shapes, _Runner] = Recent(_SIZES_KEPT)

    def prepare(self) -> None:
        """An engine that is built for a GPU elsewhere may never run here."""
        if not self._network.target:
            _ = self._session
            if shapes := self._network.signature.usual_shapes:
                self.runner(shapes)

    def runner(self, shapes: Shapes) -> "_Runner":
        return self._runners.get(shapes, self._new_runner)

    def close(self) -> None:
        self._runners.clear()
        self.__dict__.pop("_session", None)

    @cached_property
    def _session(self) -> "Session":
        from convolt.cpu.session import Session

        if not self._was_asked_for:
            say_once("no NVIDIA GPU was found, so this runs on the CPU, with ONNX Runtime")
        return Session(self._network.source.model)

    def _new_runner(self, shapes: Shapes) -> "_Runner":
        """Importing the graph refuses the sizes that the GPU path would, and tells the outputs' shapes."""
        graph, signature = self._network.graph(shapes), self._network.signature
        inputs, outputs = (
            [Port(x.name, nodes[x.name].shape, x.dtype, x.layout, x.batched) for x in tensors]
            for tensors, nodes in ((signature.inputs, graph.inputs), (signature.outputs, graph.outputs))
        )
        return _Runner(self._session, inputs, outputs, signature.max_batch)


class _Runner:
    def __init__(self, session: "Session", inputs: Sequence[Port], outputs: Sequence[Port], max_batch: int) -> None:
        self._session, self.inputs, self.outputs, self.max_batch = session, inputs, outputs, max_batch
        self._batched = [port.batched for port in inputs], [port.batched for port in outputs]

    def run_host(self, inputs: Sequence[Array]) -> list[Array]:
        batch = next((len(x) for x, port in zip(inputs, self.inputs, strict=True) if port.batched), None)
        results = self._session.run(inputs) if batch is None else self._session.run_samples(inputs, *self._batched)
        return [self._stored(result, port, batch or 1) for result, port in zip(results, self.outputs, strict=True)]

    def _stored(self, result: Array, port: Port, batch: int) -> Array:
        shape = shape_for(port, self.max_batch, batch)
        if result.shape != shape:
            raise Error(
                f"ONNX Runtime made output {port.name!r} {format_shape(result.shape)}, not {format_shape(shape)}; "
                "export the model again at this input shape, or with those sizes open"
            )
        stored = empty(shape, port.dtype, port.layout)  # a copy, as an output may be an input's own memory
        stored[...] = result
        return stored
