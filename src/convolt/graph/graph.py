"""A network: named inputs, named outputs, and the nodes between them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from convolt.base.arrays import Array
from convolt.graph.node import Node, graph_input, topological_order


@dataclass(frozen=True)
class Graph:
    inputs: dict[str, Node]
    outputs: dict[str, Node]
    batch: int = 1  # the batch that the shapes of batched nodes are written for
    # Weights whose values were read to build or rewrite the graph. A refit must find them unchanged.
    frozen_weights: frozenset[str] = field(default_factory=frozenset)
    tied_weights: frozenset[tuple[str, str]] = field(default_factory=frozenset)  # and must find these equal
    keep_fp32: frozenset[str] = field(default_factory=frozenset)  # layers that read, multiply and write float32
    too_wide: frozenset[str] = field(default_factory=frozenset)  # the same, for the range of what they read

    @cached_property
    def nodes(self) -> list[Node]:
        """Every node that is not a constant, inputs before their users."""
        return topological_order([*self.inputs.values(), *self.outputs.values()], stop=lambda node: node.is_constant)

    @cached_property
    def users(self) -> dict[Node, list[Node]]:
        users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        for node in self.nodes:
            for source in dict.fromkeys(node.inputs):
                users.setdefault(source, []).append(node)
        return users

    @cached_property
    def output_nodes(self) -> frozenset[Node]:
        return frozenset(self.outputs.values())

    def has_one_user(self, node: Node) -> bool:
        """Whether nothing but a single other node sees this tensor, so that it need not exist."""
        return len(self.users[node]) == 1 and node not in self.output_nodes

    def is_kept_in_fp32(self, node: Node) -> bool:
        return not (self.keep_fp32.isdisjoint(node.layers) and self.too_wide.isdisjoint(node.layers))

    def transform(self, change: Callable[[Node, tuple[Node, ...]], Node]) -> "Graph":
        """Rebuild the graph in order. `change` gets each old node with its new inputs, and returns the new node."""
        new: dict[Node, Node] = {}
        for node in self.nodes:
            new[node] = change(node, tuple(new.get(source, source) for source in node.inputs))
        return replace(
            self,
            inputs={name: new[node] for name, node in self.inputs.items()},
            outputs={name: new.get(node, node) for name, node in self.outputs.items()},
        )

    def first_node_mixing_samples(self) -> Node | None:
        """None if every sample goes through the network on its own, so that any batch can run."""
        for node in self.nodes:
            if node.batched and node.inputs:
                whole_samples = node.rank > 0 and node.shape[0] % self.batch == 0
                if not whole_samples or node.mixes_samples:
                    return node
        return None

    def with_batch(self, batch: int) -> "Graph":
        """The same network for another batch. Its samples must not mix."""
        resized = {
            node: graph_input(name, (node.shape[0] // self.batch * batch, *node.shape[1:]), node.dtype, True)
            for name, node in self.inputs.items()
            if node.batched
        }
        graph = self.transform(lambda node, inputs: resized.get(node) or node.with_inputs(*inputs))
        return replace(graph, batch=batch)

    def evaluate(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Run the NumPy meaning of every op. Slow; it is the reference that kernels are tested against."""
        values = {node: np.asarray(inputs[name], node.dtype) for name, node in self.inputs.items()}

        def value_of(node: Node) -> Array:
            return node.value if node.is_constant else values[node]

        for node in self.nodes:
            if node.inputs:
                values[node] = node.evaluate(*map(value_of, node.inputs))
        return {name: value_of(node) for name, node in self.outputs.items()}
