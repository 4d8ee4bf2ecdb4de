"""A user's op as launches: their kernel, between copies of whichever tensors do not lie as it expects."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace

from convolt.base.arrays import dense_strides, same_strides
from convolt.base.errors import Error
from convolt.graph.node import Node, graph_input
from convolt.graph.ops.custom import Custom, UserKernel
from convolt.graph.ops.elementwise import Elementwise
from convolt.graph.ops.formula import IDENTITY
from convolt.graph.ops.results import FurtherResult
from convolt.kernels.core.source import C_TYPES, KernelSource, declare
from convolt.kernels.core.task import Call, Task
from convolt.kernels.core.view import View
from convolt.kernels.custom.expressions import size_from
from convolt.kernels.elementwise.lowering import lower_elementwise
from convolt.plan.arguments import Address, Float32, Int64, Struct

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
# Loads that are marked as read-only could be moved above the wait for earlier kernels.
_LEFT_OUT = re.compile(r'extern[ \t]+"C"(?=\s+__global__)|__launch_bounds__\([^)\n]*\)|\b__restrict(__)?\b')
_KERNEL_NAME = re.compile(r"\b(\w+)\s*\(")


def lower_custom(task: Task) -> list[Call] | None:
    op, inputs = task.node.op, task.node.inputs
    if not isinstance(op, Custom):
        return None
    results = [replace(op, result=index)(*inputs) for index in range(len(op.meaning.tensors) - op.arity)]
    wanted = {0: task.output} if task.writes_output else {}
    for node, view in task.further.items():
        assert isinstance(node.op, FurtherResult)
        assert isinstance(node.op.meaning, Custom)
        wanted[node.op.meaning.result] = view
    before, after, views = [], [], []
    for node in inputs:
        views.append(_dense(task, node, task.view_of(node)))
        before += _copy(task, node, task.view_of(node), views[-1])
    for index, node in enumerate(results):
        views.append(_dense(task, node, wanted.get(index)))
        after += _copy(task, node, views[-1], wanted.get(index, views[-1]))
    try:
        return [*before, _user_call(task, op, dict(zip(op.meaning.tensors, views, strict=True))), *after]
    except Error as error:
        raise Error(f"the custom op {op.kernel.name!r}: {error}") from None


def _dense(task: Task, node: Node, view: View | None) -> View:
    if view and view.dtype == node.dtype:
        is_dense = same_strides(view.shape, view.strides, dense_strides(view.shape, "contiguous"))
        if is_dense and view.address.offset % 16 == 0:
            return view
    return task.scratch(node)


def _copy(task: Task, like: Node, source: View, destination: View) -> list[Call]:
    if source == destination or not like.size:
        return []
    node = Elementwise(IDENTITY)(graph_input("", like.shape, like.dtype, like.batched))
    call = lower_elementwise(replace(task, node=node, output=destination, view_of=lambda _: source, further={}))
    assert call
    return [call]


def _user_call(task: Task, op: Custom, views: Mapping[str, View]) -> Call:
    kernel, attributes = op.kernel, op.meaning.attributes
    if kernel.shared_bytes > task.target.shared_bytes:
        raise Error(f"{task.target.name} has {task.target.shared_bytes:,} bytes of shared memory for a block")
    fields: list[Address | Float32 | Int64] = [view.address for view in views.values()]
    types = [f"{'const ' * (index < op.arity)}{C_TYPES[view.dtype]}*" for index, view in enumerate(views.values())]
    for text in kernel.arguments:
        value = attributes.get(text)
        fields.append(Float32(value) if isinstance(value, float) else Int64(size_from(text, views, attributes)))
        types.append("float" if isinstance(value, float) else "i64")
    x, y, z = (size_from(text, views, attributes) for text in (*kernel.grid, "1", "1")[:3])
    return Call(
        KernelSource("custom/custom.cu", declare({"THREADS": kernel.threads}) + _declarations(kernel, types)),
        grid=(x, y, z),
        threads=kernel.threads,
        arguments=(Struct(tuple(fields)),),
        summary=f"custom {kernel.name}",
        shared_bytes=kernel.shared_bytes,
    )


def _declarations(kernel: UserKernel, types: list[str]) -> str:
    """Each line of the source keeps its number."""
    source = _LEFT_OUT.sub("", kernel.source)
    _, *kernels = _COMMENT.sub("", source).split("__global__")
    name = _KERNEL_NAME.search(kernels[0]) if len(kernels) == 1 else None
    if not name:
        raise Error(f"its source must have one __global__ function, and has {len(kernels)}")
    members = " ".join(f"{kind} a{index};" for index, kind in enumerate(types))
    passed = ", ".join(f"given.a{index}" for index in range(len(types)))
    return (
        f"#define __ldg(address) (*(address))\nnamespace user {{\n#line 1 {json.dumps(kernel.file)}\n"
        f"{source.replace('__global__', 'INLINE')}\n"
        f'#line 1 "the call with the tensors and arguments"\n}}\nstruct Arguments {{ {members} }};\n'
        f"INLINE void call_user(const Arguments& given) {{ user::{name[1]}({passed}); }}\n"
    )
