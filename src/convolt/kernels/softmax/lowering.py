"""A softmax as a launch."""

from convolt.graph.ops.elementwise import split_epilogue
from convolt.graph.ops.normalize import Softmax
from convolt.kernels.epilogue import epilogue_views, node_epilogue
from convolt.kernels.job import Call, Job
from convolt.kernels.source import declare
from convolt.kernels.teams import Groups, Teams


def lower_softmax(job: Job) -> Call | None:
    op, inputs, _, _ = split_epilogue(job.node)
    if not isinstance(op, Softmax):
        return None
    groups = Groups.over([op.axis], [*epilogue_views(job), job.view_of(inputs[0])])
    epilogue = node_epilogue(job, groups.loops)
    declarations = epilogue.declarations + declare({"LOG": op.log})
    teams = Teams.choose(groups, job.target, rereads=True)
    summary = "log softmax" if op.log else "softmax"
    return teams.call("softmax/softmax.cu", "float32", declarations, [epilogue.argument], summary)
