"""Engines for other processes and machines: over HTTP, and on Ray. Only `convolt.serving.ray` is public."""
