"""Orders a problem's tilings by the time that the cost model expects."""

from functools import lru_cache

from convolt.base.target import Target
from convolt.kernels.conv_hopper.candidates import candidates
from convolt.kernels.conv_hopper.cost import microseconds
from convolt.kernels.conv_hopper.problem import Problem
from convolt.kernels.conv_hopper.tiling import Schedule


@lru_cache(maxsize=256)
def ranked(problem: Problem, target: Target) -> list[Schedule]:
    return sorted(candidates(problem, target), key=microseconds)
