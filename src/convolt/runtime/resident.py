"""What a program keeps on the GPU between runs."""

from typing import Any

from convolt.base.arrays import round_up
from convolt.plan.plan import ALIGNMENT, KernelImage, Plan, Program
from convolt.runtime.device import Device, Resource
from convolt.runtime.driver import bindings, cuda
from convolt.runtime.memory import DeviceMemory
from convolt.runtime.streams import Stream


class Kernel(Resource):
    def __init__(self, device: Device, image: KernelImage, shared_bytes: int) -> None:
        with device:
            module = cuda.cuModuleLoadData(image.code + b"\0")  # PTX is read as a C string
            super().__init__(device, module, cuda.cuModuleUnload, wait=True)
            self.function: Any = cuda.cuModuleGetFunction(module, image.entry.encode())
            if shared_bytes:
                limit = bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                cuda.cuFuncSetAttribute(self.function, limit, shared_bytes)


class Resident:
    """The kernels, and one allocation that holds the weights and then the arena, which all plans share."""

    def __init__(self, program: Program, device: Device, stream: Stream) -> None:
        self.device = device
        offsets, self.weight_bytes = {}, 0
        for name, weight in program.weights.items():
            offsets[name] = self.weight_bytes
            self.weight_bytes += round_up(weight.data.nbytes, ALIGNMENT)
        self.arena_bytes = max(plan.arena_bytes for plan in program.plans)
        self._memory = DeviceMemory(device, self.weight_bytes + self.arena_bytes, "the weights and activations")
        self.arena_address = self._memory.address + self.weight_bytes
        self._weight_addresses = {name: self._memory.address + offset for name, offset in offsets.items()}

        shared_bytes: dict[str, int] = {}
        for launch in (launch for plan in program.plans for launch in plan.launches):
            shared_bytes[launch.kernel] = max(launch.shared_bytes, shared_bytes.get(launch.kernel, 0))
        self.kernels = {key: Kernel(device, program.kernels[key], most) for key, most in shared_bytes.items()}
        self._upload_weights(program, stream)

    def addresses(self, plan: Plan) -> dict[str, int]:
        """Where the plan's buffers lie, but for its inputs and outputs."""
        return {
            name: self._weight_addresses[name] if buffer.kind == "weight" else self.arena_address + buffer.place
            for name, buffer in plan.buffers.items()
            if buffer.kind in ("weight", "arena")
        }

    def close(self) -> None:
        for resource in (self._memory, *self.kernels.values()):
            resource.close()

    def _upload_weights(self, program: Program, stream: Stream) -> None:
        with self.device:
            for name, address in self._weight_addresses.items():
                data = program.weights[name].data
                if data.nbytes:
                    cuda.cuMemcpyHtoDAsync(address, data.ctypes.data, data.nbytes, stream.handle)
        stream.synchronize()
