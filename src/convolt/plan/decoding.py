"""A program from the sections of an engine file. Whatever makes no sense raises ValueError."""

import json
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from convolt.base.arrays import DTYPES
from convolt.base.target import Target
from convolt.base.version import VERSION
from convolt.plan.arguments import Address, Argument, Float32, Int32, Int64, Struct, TensorMap
from convolt.plan.checks import check_program, checked_tensor_map, checked_work
from convolt.plan.expr import BATCH, OPERATORS, SM_COUNT, Expr, Size
from convolt.plan.plan import Buffer, KernelImage, Launch, PackedWeight, Plan, Port, Program
from convolt.plan.wire import ARGUMENT_KINDS, BUFFER_KINDS, LAYOUTS, TOKEN_KINDS, Reader, require
from convolt.plan.work import Work


def decode_program(sections: Mapping[bytes, memoryview]) -> Program:
    """The weights are views of their section, and so read-only."""
    reader = _ProgramReader(sections[b"PLAN"])
    recipes = json.loads(bytes(sections[b"RCPE"]))
    program = _with_kernels(reader, sections[b"KERN"], sections[b"PTXS"])
    program.frozen_weights = tuple(recipes["frozen_weights"])
    program.tied_weights = tuple((str(first), str(second)) for first, second in recipes.get("tied_weights", ()))
    for (name, packed), about in zip(reader.blobs(sections[b"WGHT"]), recipes["weights"], strict=True):
        data = np.frombuffer(packed, _dtype(about["dtype"])).reshape(about["shape"])
        program.weights[name] = PackedWeight(data, about["recipe"])
    reader.kernels = list(program.kernels)
    for plan, works in zip(reader.items(reader.plan), json.loads(bytes(sections[b"WORK"])), strict=True):
        launches = (replace(x, work=checked_work(Work(**work))) for x, work in zip(plan.launches, works, strict=True))
        program.plans.append(replace(plan, launches=tuple(launches)))
    require(reader.bytes_left == 0, "there are stray bytes after the plans")
    check_program(program)
    return program


def decode_stock(sections: Mapping[bytes, memoryview]) -> Program | None:
    """None if it is another release's, as new plans would ask for other kernels."""
    reader = _ProgramReader(sections[b"STCK"])
    return _with_kernels(reader, sections[b"SKRN"], sections[b"SPTX"]) if reader.string() == VERSION else None


def _with_kernels(reader: "_ProgramReader", cubin_section: memoryview, ptx_section: memoryview) -> Program:
    program = Program(reader.target())
    cubins, texts = reader.blobs(cubin_section), reader.blobs(ptx_section)
    entries = reader.items(lambda: (reader.string(), reader.u32()))
    for (key, cubin), (_, ptx), (entry, nvrtc_version) in zip(cubins, texts, entries, strict=True):
        program.kernels[key] = KernelImage(bytes(cubin), entry, bytes(ptx), nvrtc_version)
    return program


def _dtype(name: str) -> str:
    require(name in DTYPES, f"{name!r} is no dtype")
    return name


class _ProgramReader(Reader):
    def __init__(self, content: memoryview) -> None:
        super().__init__(content)
        self.kernels: list[str] = []
        self._buffers: list[str] = []

    def target(self) -> Target:
        capability, tier, sm_count, shared_bytes = self.u32(), self.string(), self.u32(), self.u32()
        return Target.of_device(capability, sm_count, shared_bytes, tier)

    def blobs(self, section: memoryview) -> tuple[tuple[str, memoryview], ...]:
        def blob() -> tuple[str, memoryview]:
            name, offset, size = self.string(), self.i64(), self.i64()
            require(0 <= offset <= offset + size < len(section), f"{name!r} lies outside its section")
            return name, section[offset : offset + size]

        return self.items(blob)

    def plan(self) -> Plan:
        max_batch, inputs, outputs, arena_bytes = self.i64(), self.items(self._port), self.items(self._port), self.i64()
        buffers = dict(self.items(self._buffer))
        self._buffers = list(buffers)
        return Plan(max_batch, inputs, outputs, arena_bytes, buffers, self.items(self._launch))

    def _port(self) -> Port:
        return Port(self.string(), self.items(self.i64), _dtype(self.string()), self.choice(LAYOUTS), bool(self.u32()))

    def _buffer(self) -> tuple[str, Buffer]:
        name, kind, size, place = self.string(), self.choice(BUFFER_KINDS), self.i64(), self.i64()
        return name, Buffer(kind, size, 0 if kind == "weight" else place)

    def _launch(self) -> Launch:
        return Launch(
            kernel=self.choice(self.kernels),
            grid=(self._size(), self._size(), self._size()),
            threads=self.u32(),
            shared_bytes=self.u32(),
            cluster=self.u32(),
            arguments=self.items(self._argument),
            after=self.items(self.u32),
            summary=self.string(),
            layers=self.items(self.string),
        )

    def _argument(self) -> Argument:
        kind = self.choice(ARGUMENT_KINDS)
        return self._tensor_map() if kind is TensorMap else self._field(kind)

    def _field(self, kind: type) -> Address | Int32 | Int64 | Float32 | Struct:
        if kind is Address:
            return self._address()
        if kind is Float32:
            return Float32(self.f32())
        if kind is Struct:
            return Struct(self.items(lambda: self._field(self.choice(ARGUMENT_KINDS))))
        require(kind is not TensorMap, "a struct holds a tensor map")
        return Int32(self._size()) if kind is Int32 else Int64(self._size())

    def _address(self) -> Address:
        return Address(self.choice(self._buffers), self.i64())

    def _tensor_map(self) -> TensorMap:
        address, sizes = self._address(), self.items(self._size)
        stride_bytes, box, element_strides = (self.items(self.i64) for _ in range(3))
        swizzle_bytes, lower, upper = self.u32(), self.items(self.i64), self.items(self.i64)
        corners = (lower, upper) if lower else None
        return checked_tensor_map(TensorMap(address, sizes, stride_bytes, box, element_strides, swizzle_bytes, corners))

    def _size(self) -> Size:
        tokens, depth = self.items(self._token), 0
        for token in tokens:
            depth += -1 if token in OPERATORS else 1
            require(depth > 0, "an expression lacks an operand")
        require(depth == 1, "an expression does not have one value")
        return tokens[0] if len(tokens) == 1 and isinstance(tokens[0], int) else Expr(tokens)

    def _token(self) -> int | str:
        kind: str = self.choice(TOKEN_KINDS)
        if kind == "number":
            return self.i64()
        if kind != "run value":
            return kind
        name = self.string()
        require(name in (*BATCH.tokens, *SM_COUNT.tokens), f"{name!r} is no run value")
        return name
