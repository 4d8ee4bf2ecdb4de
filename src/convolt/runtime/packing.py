"""A launch's arguments as the bytes that its kernel reads."""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from convolt.base.arrays import round_up
from convolt.base.errors import Error
from convolt.plan.arguments import Address, Argument, Float32, Int32, Int64, Struct, TensorMap
from convolt.plan.expr import OPERATORS, Expr, Size, evaluate
from convolt.runtime.tensor_maps import TENSOR_MAP_ALIGNMENT, TENSOR_MAP_BYTES, TensorMapEncoder

Leaf = Address | Int32 | Int64 | Float32 | TensorMap
_Packer = Callable[[bytearray, Mapping[str, int]], None]

_FORMATS = {Address: "<Q", Int32: "<i", Int64: "<q", Float32: "<f", TensorMap: f"{TENSOR_MAP_BYTES}s"}


class PackedArguments:
    """Arguments laid out as the fields of a C struct. What is the same in every run is packed once."""

    def __init__(self, arguments: Sequence[Argument], fixed_values: Mapping[str, int]) -> None:
        self.offsets, size = _lay_out(arguments)
        self._constant = bytearray(size)
        self._varying: list[_Packer] = []
        self.depends_on: set[str] = set()  # names of run values and of buffers
        for offset, leaf in _leaves(arguments, 0):
            if names := {name for name in _names_in(leaf) if name not in fixed_values}:
                self.depends_on |= names
                self._varying.append(_packer(offset, leaf))
            else:
                _packer(offset, leaf)(self._constant, fixed_values)

    def for_run(self, values: Mapping[str, int]) -> bytearray:
        """`values` has the run values and the address of every buffer."""
        packed = self._constant.copy()
        for pack in self._varying:
            pack(packed, values)
        return packed


def run_values_in(*sizes: Size) -> set[str]:
    tokens = (token for size in sizes if isinstance(size, Expr) for token in size.tokens)
    return {token for token in tokens if isinstance(token, str) and token not in OPERATORS}


def _packer(offset: int, leaf: Leaf) -> _Packer:
    value_in, pack_into = _reader(leaf), struct.Struct(_FORMATS[type(leaf)]).pack_into

    def pack(packed: bytearray, values: Mapping[str, int]) -> None:
        value = value_in(values)
        try:
            pack_into(packed, offset, value)
        except (struct.error, OverflowError):
            raise Error(f"{value!r} is too large for a kernel's {type(leaf).__name__}; use a smaller batch") from None

    return pack


def _reader(leaf: Leaf) -> Callable[[Mapping[str, int]], float | bytes]:
    if isinstance(leaf, Address):
        return lambda values: values[leaf.buffer] + leaf.offset
    if isinstance(leaf, TensorMap):
        encode, start = TensorMapEncoder(leaf).encode, leaf.address
        return lambda values: encode(values[start.buffer] + start.offset, [evaluate(x, values) for x in leaf.sizes])
    if isinstance(leaf, Float32):
        return lambda _: leaf.value
    return partial(evaluate, leaf.value)


def _names_in(leaf: Leaf) -> set[str]:
    if isinstance(leaf, Address):
        return {leaf.buffer}
    if isinstance(leaf, TensorMap):
        return {leaf.address.buffer} | run_values_in(*leaf.sizes)
    return set() if isinstance(leaf, Float32) else run_values_in(leaf.value)


def _leaves(fields: Sequence[Argument], start: int) -> Iterator[tuple[int, Leaf]]:
    for offset, field in zip(_lay_out(fields)[0], fields, strict=True):
        if isinstance(field, Struct):
            yield from _leaves(field.fields, start + offset)
        else:
            yield start + offset, field


def _lay_out(fields: Sequence[Argument]) -> tuple[list[int], int]:
    """Each field's offset, and where the last one ends."""
    offsets, end = [], 0
    for field in fields:
        offsets.append(round_up(end, _alignment(field)))
        end = offsets[-1] + _size(field)
    return offsets, end


def _size(argument: Argument) -> int:
    if isinstance(argument, Struct):
        return round_up(max(_lay_out(argument.fields)[1], 1), _alignment(argument))  # C++ has no empty object
    return struct.calcsize(_FORMATS[type(argument)])


def _alignment(argument: Argument) -> int:
    if isinstance(argument, Struct):
        return max(map(_alignment, argument.fields), default=1)
    return TENSOR_MAP_ALIGNMENT if isinstance(argument, TensorMap) else _size(argument)
