"""A norm as a launch."""

import math

from convolt.graph.ops.elementwise import split_epilogue
from convolt.graph.ops.normalize import Normalize
from convolt.kernels.epilogue import epilogue_views, node_epilogue
from convolt.kernels.job import Call, Job
from convolt.kernels.teams import Groups, Teams
from convolt.plan.arguments import Float32

_PARTS = ("normalize/measure.cuh",)


def lower_normalize(job: Job) -> Call | None:
    op, inputs, _, _ = split_epilogue(job.node)
    if not isinstance(op, Normalize):
        return None
    groups = Groups.over(op.axes, [*epilogue_views(job), job.view_of(inputs[0])])
    epilogue = node_epilogue(job, groups.loops)
    per_element = Float32(1 / math.prod(job.node.shape[axis] for axis in op.axes))
    arguments = epilogue.argument, per_element, Float32(op.epsilon)
    teams = Teams.choose(groups, job.target, rereads=True)
    return teams.call("normalize/normalize.cu", "float32", epilogue.declarations, arguments, "normalize", _PARTS)
