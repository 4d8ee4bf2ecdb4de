"""Padding in every mode."""
