"""The ops of the graph, one module a family."""
