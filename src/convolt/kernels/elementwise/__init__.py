"""Elementwise formulas, which include every copy, cast and change of layout."""
