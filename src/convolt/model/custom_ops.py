"""Users' own ops. Each becomes a function of the model, so that it is saved with it and the CPU can run it."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx
import onnx.parser

from convolt.base.errors import Error, cause_of
from convolt.graph.from_onnx.custom import kernel_of
from convolt.graph.from_onnx.support import CUSTOM_DOMAIN, STANDARD_DOMAINS, has_kernel
from convolt.graph.ops.custom import UserKernel
from convolt.model.options import quoted

_MOST_THREADS = 1024
_FIRST_IR_WITH_DEFAULTS = 9  # of a function's attributes


class CustomOp:
    """An op of your own, for `compile(model, ops=[...])`.

    Args:
        name: Its type in the model, with or without its domain: "Shrink2" or "my.domain.Shrink2".
        meaning: An ONNX function, as text or an `onnx.FunctionProto`. It gives the shapes, and the result on the CPU.
        source: CUDA with one `__global__` function, as text or a `pathlib.Path`. That takes a pointer to each input and
            then to each output, all dense and with floats as `float`, and then the `arguments`.
        grid: One to three integer expressions, over `x.size` and `x.shape[i]` of the meaning's tensors, its
            attributes and `sm_count`, with + - * // min max and ceil_div.
        arguments: Such expressions, or names of float attributes.
        threads: The threads in a block, along x.
        shared_bytes: The dynamic shared memory of a block.
        per_sample: Promises that no sample's result depends on another's, if the meaning does not show that.
    """

    __module__ = "convolt"

    def __init__(
        self,
        name: str,
        meaning: str | onnx.FunctionProto,
        source: str | os.PathLike[str],
        grid: str | int | Sequence[str | int],
        *,
        arguments: Sequence[str | int] = (),
        threads: int = 256,
        shared_bytes: int = 0,
        per_sample: bool = False,
    ) -> None:
        if not (isinstance(name, str) and name):
            raise Error(f"a CustomOp's name is {name!r}; give the op's type in the model")
        if not (isinstance(threads, int) and 1 <= threads <= _MOST_THREADS):
            raise Error(f"threads is {threads!r}; a block has from 1 to {_MOST_THREADS}")
        if not (isinstance(shared_bytes, int) and shared_bytes >= 0):
            raise Error(f"shared_bytes is {shared_bytes!r}; give a whole number")
        axes = _expressions(grid)
        if not 1 <= len(axes) <= 3:
            raise Error(f"grid is {grid!r}; give one to three expressions, as in 'ceil_div(y.size, 256)'")
        text, file = _text_and_file(source, name)
        kernel = UserKernel(name, text, file, axes, threads, _expressions(arguments), shared_bytes, bool(per_sample))
        self.name, self.function = name, _function(meaning)
        self.function.name, self.function.domain = name, CUSTOM_DOMAIN
        self.function.doc_string = json.dumps(asdict(kernel))

    def __repr__(self) -> str:
        return f"<convolt.CustomOp {self.name!r}>"


def functions_of(ops: Any) -> list[onnx.FunctionProto]:
    if not isinstance(ops, list | tuple) or not all(isinstance(op, CustomOp) for op in ops):
        raise Error(f"ops is {ops!r:.80}; give a list of convolt.CustomOp")
    if len({op.name for op in ops}) < len(ops):
        raise Error(f"ops has two of the same name: {quoted([op.name for op in ops])}")
    return [op.function for op in ops]


def with_custom_ops(model: onnx.ModelProto, functions: Sequence[onnx.FunctionProto]) -> onnx.ModelProto:
    """A copy in which the nodes of those ops call them. They replace any that it has of the same names."""
    new, opset = onnx.ModelProto(), next(x.version for x in model.opset_import if x.domain in STANDARD_DOMAINS)
    new.CopyFrom(model)
    new.ir_version = max(model.ir_version, _FIRST_IR_WITH_DEFAULTS)
    for function in functions:
        name = kernel_of(function).name
        every = list(_nodes([*new.graph.node, *(node for own in _own_functions(new) for node in own.node)]))
        called = [node for node in every if name in (node.op_type, f"{node.domain}.{node.op_type}")]
        if not called:
            others = sorted({node.op_type for node in every if not onnx.defs.has(node.op_type, node.domain)})
            raise Error(f"ops has {name!r}, but the model has no such node; its own ops are {quoted(others) or 'none'}")
        for node in called:
            node.op_type, node.domain, node.overload = name, CUSTOM_DOMAIN, ""
        for index in reversed(range(len(new.functions))):
            if (new.functions[index].domain, new.functions[index].name) == (CUSTOM_DOMAIN, name):
                del new.functions[index]
        new.functions.append(function)
        _set_opset(new.functions[-1], opset)
    for opsets in (new.opset_import, *(function.opset_import for function in _own_functions(new))):
        if all(entry.domain != CUSTOM_DOMAIN for entry in opsets):
            opsets.add(domain=CUSTOM_DOMAIN, version=1)
    return new


def disarm(model: onnx.ModelProto) -> None:
    """A model file may come from anyone, so GPU code in it is never run: its functions keep only their meaning."""
    for function in filter(has_kernel, model.functions):
        function.ClearField("doc_string")


def _own_functions(model: onnx.ModelProto) -> list[onnx.FunctionProto]:
    return [function for function in model.functions if function.domain != CUSTOM_DOMAIN]


def _nodes(nodes: Sequence[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    for node in nodes:
        yield node
        yield from (inner for attribute in node.attribute for inner in _nodes(attribute.g.node))


def _set_opset(function: onnx.FunctionProto, opset: int) -> None:
    """A function can only be inlined in its model's opset."""
    own = next((entry.version for entry in function.opset_import if entry.domain in STANDARD_DOMAINS), opset)
    for node in _nodes(function.node):
        if node.domain not in STANDARD_DOMAINS or not onnx.defs.has(node.op_type):
            raise Error(f"the meaning of {function.name!r} has {node.op_type}, which is no standard op of ONNX")
        forms = {_form(node.op_type, version) for version in (own, opset)}
        if len(forms) > 1 or None in forms:
            raise Error(
                f"the meaning of {function.name!r} has {node.op_type}, which the model's opset {opset} lacks or "
                "defines otherwise; write the meaning in that opset"
            )
    function.ClearField("opset_import")
    function.opset_import.add(domain="", version=opset)


def _form(op_type: str, opset: int) -> tuple[str, ...] | None:
    """Most new versions of an op only take more types."""
    try:
        schema = onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None
    return *(each.name for each in schema.inputs), *sorted(schema.attributes), schema.doc or ""


def _function(meaning: Any) -> onnx.FunctionProto:
    if isinstance(meaning, onnx.FunctionProto):
        return onnx.FunctionProto.FromString(meaning.SerializeToString())
    if not isinstance(meaning, str):
        raise Error(f"meaning is a {type(meaning).__name__}; give an ONNX function, as text or an onnx.FunctionProto")
    try:
        return onnx.parser.parse_function(meaning)
    except onnx.parser.ParseError as error:
        raise Error(f"meaning is not an ONNX function such as 'F (x) => (y) {{ y = Abs(x) }}': {error}") from None


def _text_and_file(source: Any, name: str) -> tuple[str, str]:
    if isinstance(source, str):
        return source, f"{name}.cu"
    try:
        return Path(source).read_text(encoding="utf-8-sig"), Path(source).name
    except (OSError, TypeError, ValueError) as error:
        raise Error(f"cannot read the source {source!r}: {cause_of(error)}") from None


def _expressions(given: Any) -> tuple[str, ...]:
    return tuple(str(each).strip() for each in (given if isinstance(given, list | tuple) else [given]))
