"""The programs for several sizes as the one that a file holds, over the same kernels and weights."""

from collections.abc import Sequence
from dataclasses import replace

from convolt.plan.plan import Plan, Program


def merged(programs: Sequence[Program]) -> Program:
    return replace(
        programs[0],
        plans=[plan for program in programs for plan in program.plans],
        kernels={key: image for program in programs for key, image in program.kernels.items()},
        weights={name: weight for program in programs for name, weight in program.weights.items()},
        frozen_weights=tuple(sorted({name for program in programs for name in program.frozen_weights})),
        tied_weights=tuple(sorted({pair for program in programs for pair in program.tied_weights})),
    )


def plans_by_size(plans: Sequence[Plan]) -> list[list[Plan]]:
    """A size's plans come in rising batch, so one that does not rise starts the next size."""
    sizes: list[list[Plan]] = []
    for plan in plans:
        if not sizes or plan.max_batch <= sizes[-1][-1].max_batch:
            sizes.append([])
        sizes[-1].append(plan)
    return sizes


def split_by_size(program: Program) -> list[Program]:
    sizes = plans_by_size(program.plans)
    return [program] if len(sizes) == 1 else [_part(program, plans) for plans in sizes]


def _part(program: Program, plans: list[Plan]) -> Program:
    kernels = {launch.kernel for plan in plans for launch in plan.launches}
    buffers = {name for plan in plans for name in plan.buffers}
    return replace(
        program,
        plans=plans,
        kernels={key: image for key, image in program.kernels.items() if key in kernels},
        weights={name: weight for name, weight in program.weights.items() if name in buffers},
    )
