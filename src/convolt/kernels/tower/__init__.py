"""Whole residual towers over small boards in one launch, on Hopper."""
