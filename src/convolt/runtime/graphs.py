"""A plan as CUDA graphs. The caller makes the device current, and lets one thread in at a time."""

import ctypes
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, NamedTuple

from convolt.base.errors import Error
from convolt.plan.expr import evaluate
from convolt.plan.plan import Launch, Plan
from convolt.runtime.device import Device, Resource
from convolt.runtime.driver import bindings, cuda
from convolt.runtime.packing import PackedArguments, run_values_in
from convolt.runtime.resident import Resident

GRAPHS_KEPT = 8  # for each plan
_LARGEST_GRID = (2**31 - 1, 65535, 65535)


class Run(NamedTuple):
    """All that tells one run of a program from another."""

    batch: int
    addresses: tuple[int, ...]  # of the inputs, then of the outputs


class _Setting(NamedTuple):
    grid: tuple[int, ...]
    arguments: bytearray


class _Step:
    """A launch, ready to become a node."""

    def __init__(self, launch: Launch, function: Any, fixed_values: Mapping[str, int]) -> None:
        self.launch = launch
        self._arguments = PackedArguments(launch.arguments, fixed_values)
        self.depends_on = self._arguments.depends_on | run_values_in(*launch.grid)
        self._pointers = (ctypes.c_void_p * len(launch.arguments))()
        self._parameters = parameters = bindings().CUDA_KERNEL_NODE_PARAMS()
        parameters.func = function
        parameters.blockDimX, parameters.blockDimY, parameters.blockDimZ = launch.threads, 1, 1
        parameters.sharedMemBytes = launch.shared_bytes
        parameters.kernelParams = ctypes.addressof(self._pointers)

    def setting(self, values: Mapping[str, int]) -> _Setting:
        grid = tuple(evaluate(size, values) for size in self.launch.grid)
        if not all(0 < size <= limit for size, limit in zip(grid, _LARGEST_GRID, strict=True)):
            raise Error(f"{self._name()} needs a grid of {grid} blocks, which no GPU can launch; use a smaller batch")
        return _Setting(grid, self._arguments.for_run(values))

    def parameters(self, setting: _Setting) -> Any:
        """Valid until the next call, and while `setting` lives. The driver copies what it points to."""
        if self._pointers:
            start = ctypes.addressof(ctypes.c_char.from_buffer(setting.arguments))
            self._pointers[:] = [start + offset for offset in self._arguments.offsets]
        self._parameters.gridDimX, self._parameters.gridDimY, self._parameters.gridDimZ = setting.grid
        return self._parameters

    def _name(self) -> str:
        return ", ".join(self.launch.layers) or self.launch.summary


class LoadedPlan:
    """A plan's launches over resident weights, and the graphs of its latest runs."""

    def __init__(self, plan: Plan, resident: Resident, dependent_launch: bool) -> None:
        self._device, self._dependent_launch = resident.device, dependent_launch
        self._fixed = resident.addresses(plan) | {"sm_count": resident.device.sm_count}
        self._steps = [_Step(launch, resident.kernels[launch.kernel].function, self._fixed) for launch in plan.launches]
        self._ports = {
            name: buffer.place + (len(plan.inputs) if buffer.kind == "output" else 0)
            for name, buffer in plan.buffers.items()
            if buffer.kind in ("input", "output")
        }
        self._graphs: OrderedDict[Run, Graph] = OrderedDict()

    def graph_for(self, run: Run) -> "Graph":
        """The graph that ran it last, else a new one, else the one unused for longest, patched."""
        if run in self._graphs:
            self._graphs.move_to_end(run)
        elif len(self._graphs) < GRAPHS_KEPT:
            self._graphs[run] = self.new_graph(run)
        else:
            _, graph = self._graphs.popitem(last=False)  # a graph that fails half way is not put back
            graph.patch(self._values(run))
            self._graphs[run] = graph
        return self._graphs[run]

    def new_graph(self, run: Run) -> "Graph":
        return Graph(self._device, self._steps, self._values(run), self._dependent_launch)

    def _values(self, run: Run) -> dict[str, int]:
        """The run values, and the address of every buffer."""
        return self._fixed | {"batch": run.batch} | {name: run.addresses[at] for name, at in self._ports.items()}

    def close(self) -> None:
        self._graphs.clear()


class Graph(Resource):
    """An instantiated graph. It is built node by node, as capturing a stream would break other threads' work."""

    def __init__(self, device: Device, steps: list[_Step], values: dict[str, int], dependent_launch: bool) -> None:
        self._steps, self._values = steps, values
        self._variables = set().union(*(step.depends_on for step in steps))
        self._settings = [step.setting(values) for step in steps]
        self._source = Resource(device, cuda.cuGraphCreate(0), cuda.cuGraphDestroy)  # its nodes name the patches
        self._nodes = [self._add_node(step, setting) for step, setting in zip(steps, self._settings, strict=True)]
        self._add_edges(dependent_launch)
        super().__init__(device, cuda.cuGraphInstantiate(self._source.handle, 0), cuda.cuGraphExecDestroy)

    def patch(self, values: dict[str, int]) -> None:
        """Launches that are already enqueued keep the old values."""
        changed = {name for name in self._variables if values[name] != self._values[name]}
        for index, step in enumerate(self._steps):
            if not changed.isdisjoint(step.depends_on) and (setting := step.setting(values)) != self._settings[index]:
                cuda.cuGraphExecKernelNodeSetParams(self.handle, self._nodes[index], step.parameters(setting))
                self._settings[index] = setting
        self._values = values

    def close(self) -> None:
        super().close()
        self._source.close()

    def _add_node(self, step: _Step, setting: _Setting) -> Any:
        node = cuda.cuGraphAddKernelNode(self._source.handle, None, 0, step.parameters(setting))
        if step.launch.cluster > 1:
            value = bindings().CUkernelNodeAttrValue()
            value.clusterDim.x, value.clusterDim.y, value.clusterDim.z = step.launch.cluster, 1, 1
            attribute = bindings().CUkernelNodeAttrID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
            cuda.cuGraphKernelNodeSetAttribute(node, attribute, value)
        return node

    def _add_edges(self, dependent_launch: bool) -> None:
        edge = bindings().CUgraphEdgeData()
        if dependent_launch:
            edge.from_port = bindings().CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC
            edge.type = int(bindings().CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
        for step, node in zip(self._steps, self._nodes, strict=True):
            for earlier in step.launch.after:
                cuda.cuGraphAddDependencies(self._source.handle, [self._nodes[earlier]], [node], [edge], 1)
