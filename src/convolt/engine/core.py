"""The workings of an `Engine`: from a call's arrays, of any kind, to a run on its back end."""

import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from convolt.base.arrays import Array
from convolt.base.errors import ENGINE_IS_CLOSED, Error
from convolt.base.limits import within_host_memory
from convolt.base.notices import say_once
from convolt.base.torch_tensors import is_torch
from convolt.engine import host, interop
from convolt.engine.binding import Run
from convolt.engine.forks import process_token, require_same_process
from convolt.engine.job import Job, Pending, one_or_tuple
from convolt.engine.mapping import map_in_order
from convolt.engine.on_gpu import Enqueued, OnGpu
from convolt.engine.overflow import label
from convolt.model.network import Network
from convolt.model.options import Input, quoted
from convolt.model.signature import Shapes, Tensor
from convolt.model.sizes import at_frame_size
from convolt.model.source import Source
from convolt.runtime import GpuArray, StreamLike
from convolt.runtime.transfer.staging import depth_for

_CALLS_REMEMBERED = 4096
_PASSES_UNREMARKED = 4


class Match(NamedTuple):
    """What follows from the shapes and dtypes of a call's arrays."""

    shapes: Shapes
    batch: int
    narrowed: tuple[int, ...]  # the inputs whose integers may not fit

    def at_frame_size(self, place: int) -> "Match":
        return self._replace(shapes=at_frame_size(self.shapes, place)) if place else self


class Core:
    """All of convolt may use it, and no user does. Methods that `Engine` has too are described there."""

    def __init__(self, network: Network, backend: host.Backend) -> None:
        self.network, self.backend, self.signature = network, backend, network.signature
        self._matches: dict[Hashable, Match] = {}
        self._closed, self.process = False, process_token()
        self.splitting = threading.Lock()  # keeps a refit from coming between the passes of one batch
        backend.prepare()

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self.signature.inputs

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self.signature.outputs

    @property
    def device(self) -> str:
        return self.backend.device

    @within_host_memory()
    def call(self, *inputs: Any) -> Any:
        match = self._usual_match(inputs)
        results = self._run_host(inputs, match) if match else self.run_any(self.signature.in_order(inputs))
        return one_or_tuple(results)

    @within_host_memory()
    def submit(self, *inputs: Any) -> Job:
        if match := self._usual_match(inputs):
            self._require_runnable(inputs, match)
            return Job(self.submit_host(inputs, match))
        given = self.signature.in_order(inputs)
        as_torch = any(map(is_torch, given))
        if not interop.are_on_gpu(given, self.inputs):
            return Job(self.submit_host(*self.checked_on_host(given)), as_torch)
        results, borrowed, stream = self._enqueue(given)
        return Job(Enqueued(results, self.gpu_backend().hold_until_read(borrowed, stream)), as_torch)

    def map(self, batches: Iterable[Any]) -> Iterator[Any]:
        self.require_open()
        if not isinstance(batches, Iterable) or isinstance(batches, Mapping | str):
            raise Error(f"map takes an iterable of batches, not a {type(batches).__name__}; for one, call the engine")
        return map_in_order(self.submit_item, iter(batches), depth_for(self.network.options.contexts))

    def pinned_inputs(self, *shapes: Any) -> tuple[Array, ...]:
        self.require_open()
        given = self.signature.in_order(shapes) if shapes else [tensor.shape for tensor in self.inputs]
        sizes = tuple(Input(shape).shape for shape in given)
        if any(shape is None or None in shape for shape in sizes):
            raise Error("a size is open; give each input's shape, as in engine.pinned_inputs((1, 3, 480, 640))")
        whole = cast(Shapes, sizes)
        self.signature.match(whole, [tensor.dtype for tensor in self.inputs])
        allocate = self.backend.allocate_pinned
        return tuple(
            host.empty(shape, x.dtype, x.layout, allocate) for shape, x in zip(whole, self.inputs, strict=True)
        )

    def refit(
        self, model: Any, weights: str | os.PathLike[str] | None, recalibrate: Callable[[Source], Source]
    ) -> None:
        from convolt.model.refitting import check_tensors, check_ties, new_source

        self.require_open()
        network = self.network
        with within_host_memory():
            source = recalibrate(new_source(network, model, weights))
        with within_host_memory(), self.splitting, network.lock:
            self.require_open()
            check_tensors(network.source.tensors, source.tensors, network.frozen_weights)
            check_ties(source.tensors, network.tied_weights)
            packed = network.repack(source, self.backend.loaded_weights())
            old_source, old = network.source, network.packed_weights(self.backend.loaded_weights())
            try:
                network.adopt(source, packed)
                self.backend.adopt(packed)
            except BaseException:  # also Ctrl-C, which may come just after the back end has taken them
                network.adopt(old_source, old)
                with suppress(Error):
                    self.backend.adopt(old)
                raise

    def bind(self, *inputs: Any) -> Run:
        return self.bind_at(0, *inputs)

    @within_host_memory()
    def bind_at(self, frame_size: int, *inputs: Any) -> Run:
        given = self.signature.in_order(inputs)
        if interop.are_on_gpu(given, self.inputs):
            return self._bind_gpu(given, frame_size)
        if isinstance(self.backend, OnGpu):
            raise Error(f"bind takes arrays that are on {self.device}; for arrays on the host, call the engine")
        return self._bind_cpu(given, frame_size)

    def overflows(self) -> dict[str, int]:
        if not isinstance(self.backend, OnGpu) or self.process is not process_token():
            return {}
        return {label(layers): count for layers, count in self.backend.overflows.counts().items()}

    def close(self) -> None:
        self._closed = True
        if self.process is process_token():  # after a fork, all of it is the parent's
            self.backend.close()

    def submit_item(self, item: Any) -> Job:
        """A list holds inputs as a tuple does, since PyTorch's loaders give lists."""
        if not isinstance(item, tuple | list):
            return self.submit(item)
        if len(item) not in (1, len(self.inputs)):
            raise Error(
                f"an item of map is a {type(item).__name__} of {len(item)}, but the engine takes {len(self.inputs)} "
                f"input(s), {quoted([x.name for x in self.inputs])}; give one array for each, leaving out any labels"
            )
        return self.submit(*item)

    def _usual_match(self, inputs: Sequence[Any]) -> Match | None:
        """The usual call, with NumPy arrays like those of an earlier one, needs no checks."""
        return self._matches.get(tuple([(x.shape, x.dtype) if type(x) is np.ndarray else None for x in inputs]))

    def run_any(self, given: Sequence[Any]) -> Sequence[Any]:
        if not interop.are_on_gpu(given, self.inputs):
            arrays = self._on_host(given)
            return interop.like_inputs(self._run_host(arrays, self._match(arrays)), given)
        results, borrowed, stream = self._enqueue(given)
        if not all(isinstance(x, GpuArray) or is_torch(x) for x in given):
            self.gpu_backend().hold_until_read(borrowed, stream)
        return interop.like_inputs(results, given)

    def _enqueue(self, given: Sequence[Any]) -> tuple[list[GpuArray], list[GpuArray], StreamLike]:
        """The outputs, the inputs as they were borrowed, and the caller's stream."""
        backend = self.gpu_backend()
        stream = interop.callers_stream(given, backend.gpu)
        borrowed, match = self.on_gpu(given, backend, stream)
        with self.splitting if match.batch > self.signature.max_batch else nullcontext():
            return backend.enqueue(borrowed, match.shapes, match.batch, stream), borrowed, stream

    def _run_host(self, arrays: Sequence[Array], match: Match) -> Sequence[Array]:
        self._require_runnable(arrays, match)
        if 0 < match.batch <= self.signature.max_batch:
            return self.backend.runner(match.shapes).run_host(arrays)
        return self.submit_host(arrays, match).result()

    def submit_host(self, arrays: Sequence[Array], match: Match) -> Pending:
        runner = self.backend.runner(match.shapes)
        if 0 < match.batch <= runner.max_batch:
            return runner.submit_host(arrays)
        with self.splitting:
            return host.Passes(runner, arrays, match.batch)

    def checked_on_host(self, given: Sequence[Any]) -> tuple[list[Array], Match]:
        arrays = self._on_host(given)
        match = self._match(arrays)
        self._require_runnable(arrays, match)
        return arrays, match

    def _require_runnable(self, arrays: Sequence[Array], match: Match) -> None:
        self.require_open()
        for index in match.narrowed:
            host.require_in_range(arrays[index], self.inputs[index])

    def _bind_gpu(self, given: Sequence[Any], frame_size: int) -> Run:
        backend = self.gpu_backend()
        usual_stream = partial(interop.callers_stream, given, backend.gpu)
        borrowed, match = self.on_gpu(given, backend, usual_stream())
        self._require_bindable(given, match)
        bound = backend.runner(match.at_frame_size(frame_size).shapes).bind(borrowed)
        return Run(bound, interop.like_inputs(bound.outputs, given), usual_stream)

    def _bind_cpu(self, given: Sequence[Any], frame_size: int) -> Run:
        self.require_open()
        arrays = self._on_host(given)
        match = self._match(arrays).at_frame_size(frame_size)
        self._require_bindable(given, match)
        outputs = host.empty_outputs(self.backend.runner(match.shapes), match.batch)

        def run(_: StreamLike) -> None:
            for output, result in zip(outputs, self._run_host(arrays, match), strict=True):
                output[...] = result

        return Run(run, interop.like_inputs(outputs, given))

    def _require_bindable(self, given: Sequence[Any], match: Match) -> None:
        if not 0 < match.batch <= self.signature.max_batch:
            raise Error(
                f"bind runs one pass, of a batch from 1 to {self.signature.max_batch}, but got {match.batch}; "
                "compile with a larger max_batch, or call the engine"
            )
        for tensor, array in zip(self.inputs, given, strict=True):
            dtype = str(getattr(array, "dtype", "")).removeprefix("torch.")
            if dtype == "bfloat16":  # converting it would cut the run off from the caller's memory
                raise Error(f"bind makes no copies, so input {tensor.name!r} must be {tensor.dtype}, not {dtype}")
            if is_torch(array) and array.is_neg():
                raise Error(f"bind makes no copies, but input {tensor.name!r} is a negated view; pass x.resolve_neg()")

    def _on_host(self, given: Sequence[Any]) -> list[Array]:
        return [interop.as_numpy(array, tensor) for array, tensor in zip(given, self.inputs, strict=True)]

    def on_gpu(self, given: Sequence[Any], backend: OnGpu, stream: StreamLike) -> tuple[list[GpuArray], Match]:
        arrays = [interop.borrow(x, tensor, backend.gpu, stream) for x, tensor in zip(given, self.inputs, strict=True)]
        match = self._match(arrays)
        for index in match.narrowed:  # its values cannot be checked without waiting for the GPU
            name, wanted = self.inputs[index].name, self.inputs[index].dtype
            raise Error(f"input {name!r} must be {wanted}, but is {arrays[index].dtype}, which may not fit; cast it")
        return arrays, match

    def _match(self, arrays: Sequence[Array] | Sequence[GpuArray]) -> Match:
        key = tuple([(x.shape, x.dtype) for x in arrays])
        match = self._matches.get(key)
        if match is None:
            dtypes = [x.dtype if isinstance(x, GpuArray) else x.dtype.name for x in arrays]
            shapes, batch = self.signature.match(tuple(x.shape for x in arrays), dtypes)
            narrowed = tuple(i for i, tensor in enumerate(self.signature.inputs) if host.narrows(dtypes[i], tensor))
            if batch > _PASSES_UNREMARKED * self.signature.max_batch:
                say_once(
                    f"a batch is more than {_PASSES_UNREMARKED} times the engine's max_batch of "
                    f"{self.signature.max_batch}, so it runs in many passes; a larger max_batch would be faster"
                )
            if len(self._matches) >= _CALLS_REMEMBERED:
                self._matches.clear()
            match = self._matches[key] = Match(shapes, batch, narrowed)
        return match

    def gpu_backend(self) -> OnGpu:
        self.require_open()
        if not isinstance(self.backend, OnGpu):
            raise Error("the inputs are on a GPU, but the engine is on the CPU; move them, or use device='cuda'")
        return self.backend

    def require_open(self) -> None:
        require_same_process(self.process, "engine")
        if self._closed:
            raise Error(ENGINE_IS_CLOSED)
