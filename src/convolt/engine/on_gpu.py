"""An engine's work on a GPU."""

import math
import weakref
from collections import deque
from collections.abc import Sequence

from convolt.base.arrays import dense_strides, itemsize
from convolt.base.errors import Error
from convolt.engine.conversion import Converter
from convolt.engine.devices import runs_on
from convolt.engine.host import shape_for
from convolt.engine.network import SIZES_KEPT, Network
from convolt.engine.recent import Recent
from convolt.engine.signature import Shapes
from convolt.plan.plan import Port
from convolt.runtime import Device, GpuArray, Player, StreamLike
from convolt.runtime.driver import cuda
from convolt.runtime.memory import OutOfMemoryError, Pool
from convolt.runtime.ports import lies_as
from convolt.runtime.streams import Event, Timeline, stream_handle

_CALLS_HELD = 4


class OnGpu:
    def __init__(self, network: Network, gpu: Device) -> None:
        self._network, self.gpu = network, gpu
        self.device, self.device_name = f"cuda:{gpu.ordinal}", gpu.name
        self._players: Recent[Shapes, Player] = Recent(SIZES_KEPT)
        self._alive: weakref.WeakSet[Player] = weakref.WeakSet()  # a bound run keeps its own, however old
        self._converter = Converter(gpu)
        self._pool, self._joining = Pool(gpu), Timeline(gpu)
        self._held: deque[tuple[Event, object]] = deque()

    def prepare(self) -> None:
        """An engine for another GPU can still be saved and inspected."""
        shapes, target = self._network.signature.usual_shapes, self._network.target
        if shapes and target and runs_on(target, self.gpu):
            self.runner(shapes)

    def runner(self, shapes: Shapes) -> Player:
        return self._players.get(shapes, self._new_player)

    def enqueue(self, arrays: Sequence[GpuArray], shapes: Shapes, batch: int, stream: StreamLike) -> list[GpuArray]:
        player = self.runner(shapes)
        if 0 < batch <= player.max_batch:
            return self._one_pass(player, arrays, stream)
        return self._in_passes(player, arrays, batch, stream)

    def hold_until_read(self, arrays: object, stream: StreamLike) -> None:
        """For arrays whose owner may reuse their memory with no regard to the stream."""
        read = Event(self.gpu)
        read.record(stream)
        with self._joining.lock:
            self._held.append((read, arrays))
            oldest = self._held.popleft() if len(self._held) > _CALLS_HELD else None
        if oldest:
            oldest[0].synchronize()

    def close(self) -> None:
        for player in list(self._alive):
            player.close()
        self._players.clear()
        self._converter.close()
        self._pool.empty()
        self._held.clear()

    def _new_player(self, shapes: Shapes) -> Player:
        target = self._network.target
        assert target
        if not runs_on(target, self.gpu):
            raise Error(
                f"the engine is built for {target.name}, which {self.gpu.name} ({self.gpu.target().name}) cannot run; "
                "leave the target out, or pass device='cpu'"
            )
        program = self._network.program(shapes)
        try:
            player = Player(program, self.gpu)
        except OutOfMemoryError:
            if not self._players.values():
                raise
            self._players.clear()
            player = Player(program, self.gpu)
        self._alive.add(player)
        return player

    def _one_pass(self, player: Player, arrays: Sequence[GpuArray], stream: StreamLike) -> list[GpuArray]:
        pairs = zip(arrays, player.inputs, strict=True)
        readable = [x if lies_as(x, port) else self._converter.convert(x, port, stream) for x, port in pairs]
        return player.run(readable, stream)

    def _in_passes(self, player: Player, arrays: Sequence[GpuArray], batch: int, stream: StreamLike) -> list[GpuArray]:
        """Each pass is copied into the whole, where it may lie at an address that kernels cannot write to."""
        step, handle, pairs = player.max_batch, stream_handle(stream), list(zip(arrays, player.inputs, strict=True))
        results = [self._allocate(port, step, batch, handle) for port in player.outputs]
        if batch == 0 and not all(port.batched for port in player.outputs):  # those have their values at any batch
            any_sample = [self._allocate(port, step, 1, handle) if port.batched else x for x, port in pairs]
            outputs = zip(player.outputs, results, self._one_pass(player, any_sample, stream), strict=True)
            return [result if port.batched else part for port, result, part in outputs]
        for start in range(0, batch, step):
            samples = [_rows(x, start, step) if port.batched else x for x, port in pairs]
            for port, result, part in zip(
                player.outputs, results, self._one_pass(player, samples, stream), strict=True
            ):
                before = _bytes(port, step, start) if port.batched else 0
                if size := math.prod(part.shape) * itemsize(part.dtype):
                    with self.gpu:
                        cuda.cuMemcpyDtoDAsync(result.address + before, part.address, size, handle)
        with self._joining.lock:
            self._joining.hold_back(handle)
            self._joining.advance(stream, handle)
        for result in results:
            result.written_by = self._joining
        return results

    def _allocate(self, port: Port, max_batch: int, batch: int, stream: int) -> GpuArray:
        shape, lease = shape_for(port, max_batch, batch), self._pool.take(_bytes(port, max_batch, batch), stream)
        return GpuArray(self.gpu, lease.memory.address, shape, port.dtype, dense_strides(shape, port.layout), lease)


def _bytes(port: Port, max_batch: int, batch: int) -> int:
    return math.prod(shape_for(port, max_batch, batch)) * itemsize(port.dtype)


def _rows(array: GpuArray, start: int, most: int) -> GpuArray:
    address = array.address + start * array.strides[0] * itemsize(array.dtype)
    shape = (min(most, array.shape[0] - start), *array.shape[1:])
    return GpuArray(array.gpu, address, shape, array.dtype, array.strides, array)
