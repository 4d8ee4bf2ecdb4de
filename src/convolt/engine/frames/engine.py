"""An engine whose first input is frames of any size."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from convolt.base.arrays import Array, format_shape
from convolt.base.errors import Error
from convolt.base.limits import within_host_memory
from convolt.base.torch_tensors import is_torch
from convolt.engine import interop
from convolt.engine.binding import Run
from convolt.engine.core import Core, Match
from convolt.engine.forks import process_token
from convolt.engine.frames.frames import Frames, Table, as_one_array
from convolt.engine.frames.trimming import used_parts, within_frames
from convolt.engine.job import Job, OnThread, Pending, one_or_tuple
from convolt.engine.on_cpu import OnCpu
from convolt.engine.on_gpu import Enqueued, OnGpu
from convolt.model.network import Network
from convolt.model.signature import Tensor
from convolt.model.sizes import size_for_frames
from convolt.runtime import GpuArray, StreamLike
from convolt.runtime.transfer.uploader import Uploader


class _Reading:
    """A run, with the copies of the frames that it reads."""

    def __init__(self, pending: Pending, table: Table, finish: Callable[[Sequence[Any], Array], Sequence[Any]]) -> None:
        self._pending, self._finish, self._rows, self._owners = pending, finish, table.rows, table.owners
        self._results: Sequence[Any] | None = None

    def result(self) -> Sequence[Any]:
        if self._results is None:
            self._results, self._owners = self._finish(self._pending.result(), self._rows), ()
        return self._results

    def wait_for_inputs(self) -> None:
        self._pending.wait_for_inputs()


class FrameCore(Core):
    """Its plans read a table of addresses, which callers never see: each way in makes the table from their frames."""

    def __init__(self, network: Network, backend: OnCpu | OnGpu) -> None:
        super().__init__(network, backend)
        table, *others = network.signature.inputs
        self._inputs = replace(table, shape=(table.shape[0], None, None, 3), dtype="uint8"), *others
        self._uploader = Uploader(backend.gpu) if isinstance(backend, OnGpu) else None
        self._gives_masks = network.options.finds_boxes and network.signature.outputs[-1].name == "masks"
        self._trims = self._gives_masks or network.options.full_size

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return self._inputs

    @within_host_memory()
    def call(self, *inputs: Any) -> Any:
        return one_or_tuple(self.run_any(self.signature.in_order(inputs)))

    @within_host_memory()
    def submit(self, *inputs: Any) -> Job:
        frames, others = self._split(self.signature.in_order(inputs))
        as_torch = any(map(is_torch, frames.arrays))
        if self._stays_on_gpu(frames, others):
            return Job(self._enqueue_frames(frames, others)[1], as_torch)
        return Job(self._submit_frames(frames, others), as_torch)

    @within_host_memory()
    def bind(self, *inputs: Any) -> Run:
        frames, others = self._split(self.signature.in_order(inputs))
        if self._uploader and not self._stays_on_gpu(frames, others):
            raise Error(f"bind takes arrays that are on {self.device}; for arrays on the host, call the engine")
        if self._uploader is None:
            table = frames.table_on_host(copy=False)
            self.require_sizes(table.rows[:, 1:3].tolist())
            run = self.bind_at(self._size_for(table), table.rows, *others)
        else:
            table = frames.table_on_gpu(self._uploader, self._callers_stream(frames))
            self.require_sizes(table.rows[:, 1:3].tolist())
            run = self.bind_at(self._size_for(table), GpuArray.from_numpy(self._uploader.gpu, table.rows), *others)

        def enqueue(stream: StreamLike, _owners: object = table.owners) -> None:
            run(stream)

        outputs = run.outputs if any(map(is_torch, others)) else interop.like_inputs(run.outputs, frames.arrays)
        return Run(enqueue, outputs, lambda: self._callers_stream(frames))

    def pinned_inputs(self, *shapes: Any) -> tuple[Array, ...]:
        raise Error("an engine that takes frames has no pinned inputs; pass it ordinary arrays")

    def close(self) -> None:
        super().close()
        if self._uploader and self.process is process_token():
            self._uploader.close()

    def submit_item(self, item: Any) -> Job:
        """A list of frames is one batch, as in a call. No list of inputs starts with a single frame."""
        if isinstance(item, tuple | list) and all(len(getattr(x, "shape", ())) == 3 for x in item[:1]):
            return self.submit(item)
        return super().submit_item(item)

    def run_any(self, given: Sequence[Any]) -> Sequence[Any]:
        frames, others = self._split(given)
        if self._stays_on_gpu(frames, others):
            return interop.like_inputs(self._enqueue_frames(frames, others)[0], frames.arrays)
        return interop.like_inputs(self._submit_frames(frames, others).result(), frames.arrays)

    def checked_on_host(self, given: Sequence[Any]) -> tuple[list[Array], Match]:
        """For a `Batcher` or a comparison, which take the frames as one array."""
        return self.checked_as_given([as_one_array(given[0], self.inputs[0]), *given[1:]])

    def checked_as_given(self, given: Sequence[Any]) -> tuple[list[Array], Match]:
        """A list of frames stays a list, so their sizes may differ."""
        pixels = given[0]
        table = Frames(pixels, self.inputs[0]).table_on_host(copy=False)
        (_, *others), match = super().checked_on_host([table.rows, *given[1:]])
        return [pixels, *others], match.at_frame_size(self._size_for(table))

    def uploaded(self, pixels: Array) -> Table:
        assert self._uploader
        return Frames(pixels, self.inputs[0]).table_on_gpu(self._uploader, None)

    def used_parts(self, outputs: Sequence[Any], table: Array) -> Sequence[Any]:
        """As a caller on the host gets them."""
        return used_parts(outputs, table, self._gives_masks) if self._trims else outputs

    def require_sizes(self, sizes: Sequence[Sequence[int]]) -> None:
        most = self.network.options.max_frame
        for height, width in sizes if self._trims else ():
            if height > most[0] or width > most[1]:
                raise Error(
                    f"a frame is {height}x{width}, past the engine's max_frame of {format_shape(most)} (height x "
                    "width); build it with a larger max_frame, or --max-frame"
                )

    def _size_for(self, table: Table) -> int:
        sizes = self.network.options.sizes
        return size_for_frames(sizes, table.rows[:, 1:3].tolist()) if sizes[1:] and len(table.rows) else 0

    def _split(self, given: Sequence[Any]) -> tuple[Frames, Sequence[Any]]:
        self.require_open()
        return Frames(given[0], self.inputs[0]), given[1:]

    def _stays_on_gpu(self, frames: Frames, others: Sequence[Any]) -> bool:
        return bool(self._uploader and frames.arrays) and all(map(interop.is_on_gpu, [*frames.arrays, *others]))

    def _callers_stream(self, frames: Frames) -> StreamLike:
        return interop.callers_stream(frames.on_gpu, self._uploader.gpu) if self._uploader and frames.on_gpu else None

    def _submit_frames(self, frames: Frames, others: Sequence[Any]) -> Pending:
        """The results come to the host."""
        if any(map(interop.is_on_gpu, others)):
            raise Error("some inputs are on a GPU and the frames are not all there; move the other inputs to the host")
        if self._uploader:
            stream = self._callers_stream(frames)
            table = frames.table_on_gpu(self._uploader, stream)
            if frames.on_gpu:
                self._uploader.wait_for(stream)
        else:
            table = frames.table_on_host(copy=True)
        self._require_frames(table.rows)
        arrays, match = super().checked_on_host([table.rows, *others])
        if self._trims and self._uploader:  # the outputs stay on the GPU, and their used parts are fetched
            uploads = [
                self._uploader.upload(x.astype(at.dtype), 0) for x, at in zip(arrays[1:], self.inputs[1:], strict=True)
            ]
            pending = self._enqueue_table(table, uploads, None)[1]
        else:
            pending = self.submit_host(arrays, match.at_frame_size(self._size_for(table)))
        # The frames must outlive the run even if the job is dropped. Only the uploader's memory always does.
        if isinstance(pending, OnThread):
            pending.future.add_done_callback(lambda _: table)
        elif frames.on_gpu or not self._uploader:
            pending.result()
        return _Reading(pending, table, self.used_parts)

    def _enqueue_frames(self, frames: Frames, others: Sequence[Any]) -> tuple[list[GpuArray], Pending]:
        assert self._uploader
        stream = self._callers_stream(frames)
        table = frames.table_on_gpu(self._uploader, stream)
        self._require_frames(table.rows)
        return self._enqueue_table(table, others, stream)

    def _enqueue_table(self, table: Table, others: Sequence[Any], stream: StreamLike) -> tuple[list[GpuArray], Pending]:
        assert self._uploader
        backend, rows = self.gpu_backend(), self._uploader.upload(table.rows, stream or 0)
        borrowed, match = self.on_gpu([rows, *others], backend, stream)
        with self.splitting:
            results = backend.enqueue(borrowed, match.at_frame_size(self._size_for(table)).shapes, match.batch, stream)
        if self.network.options.full_size:
            results[0] = within_frames(results[0], table.rows)
        return results, Enqueued(results, backend.hold_until_read((borrowed, table), stream))

    def _require_frames(self, rows: Array) -> None:
        count, why_fixed = self.inputs[0].shape[0], self.signature.why_batch_is_fixed
        if why_fixed and len(rows) != count:
            raise Error(f"the engine takes exactly {count} frames, not {len(rows)}, because {why_fixed}")
        if not len(rows) and not all(tensor.batched for tensor in self.outputs):
            raise Error("there are no frames; pass at least one")
        self.require_sizes(rows[:, 1:3].tolist())
