"""Checking arrays against the inputs and outputs of a plan."""

from collections.abc import Sequence

from convolt.base.arrays import Array, Shape, format_shape, same_strides
from convolt.base.errors import Error
from convolt.plan.plan import PORT_ALIGNMENT, Plan, Port
from convolt.runtime.arrays.array import GpuArray


def shape_at(port: Port, max_batch: int, batch: int) -> Shape:
    """A sample may take several rows of axis 0."""
    return (port.shape[0] // max_batch * batch, *port.shape[1:]) if port.batched else port.shape


def batch_of(inputs: Sequence[Array | GpuArray], plan: Plan) -> int:
    """The batch that the first batched input has. The other sizes are not checked."""
    if len(inputs) != len(plan.inputs):
        raise Error(f"the network has {len(plan.inputs)} inputs, but got {len(inputs)}")
    for port, array in zip(plan.inputs, inputs, strict=False):
        if port.batched and array.shape and port.shape[0]:
            batch = array.shape[0] * plan.max_batch // port.shape[0]
            if not 1 <= batch <= plan.max_batch:
                raise Error(f"{port.name!r} has a batch of {batch}, but one pass takes from 1 to {plan.max_batch}")
            return batch
    return plan.max_batch


def require_shape(port: Port, wanted: Shape, given: Shape) -> None:
    if given != wanted:
        raise Error(f"{port.name!r} must have shape {format_shape(wanted)}, not {format_shape(given)}")


def lies_as(array: GpuArray, port: Port) -> bool:
    """Whether kernels can use an array of the right shape where it is."""
    in_place = array.address % PORT_ALIGNMENT == 0 and same_strides(array.shape, array.strides, port.strides)
    return array.dtype == port.dtype and (in_place or 0 in array.shape)


def require_in_place(port: Port, shape: Shape, array: GpuArray) -> None:
    require_shape(port, shape, array.shape)
    if not lies_as(array, port):
        raise Error(
            f"{port.name!r} must be {port.dtype}, {port.layout} and aligned to {PORT_ALIGNMENT} bytes, not "
            f"{array.dtype} with strides {array.strides} at {array.address:#x}; convert it, or compile for it"
        )
