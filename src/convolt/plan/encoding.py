"""A program as the sections of an engine file. `decoding` reads in the same order."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict

import numpy as np

from convolt.base.arrays import round_up
from convolt.base.version import VERSION
from convolt.plan.arguments import Address, Argument, Float32, Struct, TensorMap
from convolt.plan.container import Bytes
from convolt.plan.expr import OPERATORS, Expr, Size
from convolt.plan.plan import ALIGNMENT, KernelImage, Launch, Plan, Port, Program
from convolt.plan.wire import ARGUMENT_KINDS, BUFFER_KINDS, LAYOUTS, TOKEN_KINDS, Writer


def encode_program(program: Program) -> dict[bytes, list[Bytes]]:
    writer = _ProgramWriter(program)
    cubins, ptx = writer.kernels()
    packed = writer.blobs({name: x.data.reshape(-1).view(np.uint8).data for name, x in program.weights.items()})
    writer.items(writer.plan, program.plans)
    played: dict[bytes, list[Bytes]] = {b"PLAN": [writer.content], b"KERN": cubins, b"PTXS": ptx, b"WGHT": packed}
    return {**played, b"RCPE": [_recipes(program)], b"WORK": [_work(program)]}


def encode_stock(stock: Program) -> dict[bytes, list[Bytes]]:
    writer = _ProgramWriter(stock)
    writer.string(VERSION)
    cubins, ptx = writer.kernels()
    return {b"STCK": [writer.content], b"SKRN": cubins, b"SPTX": ptx}


def _work(program: Program) -> bytes:
    return json.dumps([[asdict(launch.work) for launch in plan.launches] for plan in program.plans]).encode()


def _recipes(program: Program) -> bytes:
    weights = [
        {"dtype": weight.data.dtype.name, "shape": weight.data.shape, "recipe": weight.recipe}
        for weight in program.weights.values()
    ]
    recipes = {"weights": weights, "frozen_weights": program.frozen_weights, "tied_weights": program.tied_weights}
    return json.dumps(recipes).encode()


class _ProgramWriter(Writer):
    def __init__(self, program: Program) -> None:
        super().__init__()
        self._program = program
        self._kernels, self._weights = _indexes(program.kernels), _indexes(program.weights)
        self._buffers: dict[str, int] = {}

    def kernels(self) -> tuple[list[Bytes], list[Bytes]]:
        """Write the target and list the kernels, and return the sections of their cubins and their PTX."""
        target, kernels = self._program.target, self._program.kernels
        self.u32(target.capability)
        self.string(target.tier)
        self.u32(target.sm_count)
        self.u32(target.shared_bytes)
        cubins = self.blobs({key: image.code for key, image in kernels.items()})
        ptx = self.blobs({key: image.ptx for key, image in kernels.items()})
        self.items(self.entry, kernels.values())
        return cubins, ptx

    def entry(self, image: KernelImage) -> None:
        self.string(image.entry)
        self.u32(image.nvrtc_version)

    def blobs(self, blobs: Mapping[str, Bytes]) -> list[Bytes]:
        """Write where each blob lies in its section, and return that section. At least one zero follows a blob."""
        pieces: list[Bytes] = []
        offset = 0
        self.u32(len(blobs))
        for name, blob in blobs.items():
            self.string(name)
            self.i64(offset)
            self.i64(len(blob))
            room = round_up(len(blob) + 1, ALIGNMENT)
            pieces += [blob, bytes(room - len(blob))]
            offset += room
        return pieces

    def plan(self, plan: Plan) -> None:
        self._buffers = _indexes(plan.buffers)
        self.i64(plan.max_batch)
        self.items(self._port, plan.inputs)
        self.items(self._port, plan.outputs)
        self.i64(plan.arena_bytes)
        self.u32(len(plan.buffers))
        for name, buffer in plan.buffers.items():
            self.string(name)
            self.choice(BUFFER_KINDS, buffer.kind)
            self.i64(buffer.size)
            self.i64(self._weights[name] if buffer.kind == "weight" else buffer.place)
        self.items(self._launch, plan.launches)

    def _port(self, port: Port) -> None:
        self.string(port.name)
        self.items(self.i64, port.shape)
        self.string(port.dtype)
        self.choice(LAYOUTS, port.layout)
        self.u32(port.batched)

    def _launch(self, launch: Launch) -> None:
        self.u32(self._kernels[launch.kernel])
        for size in launch.grid:
            self._size(size)
        for value in (launch.threads, launch.shared_bytes, launch.cluster):
            self.u32(value)
        self.items(self._argument, launch.arguments)
        self.items(self.u32, launch.after)
        self.string(launch.summary)
        self.items(self.string, launch.layers)

    def _argument(self, argument: Argument) -> None:
        self.choice(ARGUMENT_KINDS, type(argument))
        if isinstance(argument, Address):
            self._address(argument)
        elif isinstance(argument, Float32):
            self.f32(argument.value)
        elif isinstance(argument, Struct):
            self.items(self._argument, argument.fields)
        elif isinstance(argument, TensorMap):
            self._tensor_map(argument)
        else:
            self._size(argument.value)

    def _address(self, address: Address) -> None:
        self.u32(self._buffers[address.buffer])
        self.i64(address.offset)

    def _tensor_map(self, spec: TensorMap) -> None:
        self._address(spec.address)
        self.items(self._size, spec.sizes)
        for values in (spec.stride_bytes, spec.box, spec.element_strides):
            self.items(self.i64, values)
        self.u32(spec.swizzle_bytes)
        for corner in spec.corners or ((), ()):
            self.items(self.i64, corner)

    def _size(self, size: Size) -> None:
        self.items(self._token, size.tokens if isinstance(size, Expr) else (size,))

    def _token(self, token: int | str) -> None:
        if not isinstance(token, str):
            self.choice(TOKEN_KINDS, "number")
            self.i64(token)
        elif token in OPERATORS:
            self.choice(TOKEN_KINDS, token)
        else:
            self.choice(TOKEN_KINDS, "run value")
            self.string(token)


def _indexes(names: Iterable[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(names)}
