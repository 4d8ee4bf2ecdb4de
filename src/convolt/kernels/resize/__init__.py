"""Resampling by tables of positions and weights."""
