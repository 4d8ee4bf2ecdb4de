"""The kernel families, in the order they are asked: fast paths before the general kernel for the same op."""

from convolt.base.errors import Error
from convolt.kernels.conv_hopper.lowering import lower_conv_hopper
from convolt.kernels.job import Call, Family, Job

FAMILIES: tuple[Family, ...] = (lower_conv_hopper,)


def choose_kernel(job: Job) -> Call:
    for family in FAMILIES:
        if call := family(job):
            return call
    raise Error(f"no kernel computes {job.node!r} on {job.target.name}")
