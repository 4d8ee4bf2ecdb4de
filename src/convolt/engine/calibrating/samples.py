"""Calibration's samples: whatever an engine takes, or files of it, turned into the inputs of the bare network."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from convolt.base.arrays import Array
from convolt.base.errors import Error
from convolt.base.torch_tensors import is_torch, torch_to_numpy
from convolt.engine.core import Core
from convolt.engine.diagnosis.diagnosing import checked_inputs
from convolt.engine.frames.frames import Frames
from convolt.engine.frames.images import images_in, read_frame
from convolt.graph.graph import Graph
from convolt.model.stages.assembly import stages_for
from convolt.model.stages.on_cpu import StagesOnCpu
from convolt.quantise.float_runs import in_windows
from convolt.readers.arrays import ARRAY_SUFFIXES, read_in_batches
from convolt.runtime import Device
from convolt.runtime.arrays.foreign import gpu_of, import_array


def network_inputs(samples: Any, core: Core) -> Iterator[tuple[Graph, list[Array]]]:
    """One batch at a time, with the network at its size."""
    network, prepared = core.network, dict[object, tuple[Graph, StagesOnCpu]]()
    number = 1  # of the batch's first sample
    for whole in _each_sample(samples, core):
        for sample in _in_passes(whole, core):
            try:
                arrays, shapes, _ = checked_inputs(core, sample)
                if shapes not in prepared:
                    graph = network.bare_graph(shapes)
                    stages = StagesOnCpu(stages_for(graph, network.options, network.source.model), graph)
                    prepared = {shapes: (graph, stages)}
                graph, stages = prepared[shapes]
                inputs = _prepared(core, stages, arrays)
            except Error as error:
                raise Error(f"calibration sample {number}: {error}") from None
            number += _checked_count(inputs, graph, number)
            yield from ((graph, window) for window in in_windows(inputs, graph))


def count_of(samples: Any) -> int | None:
    """Where that is known before they are read."""
    if isinstance(samples, str | os.PathLike):
        return len(images_in(Path(samples))) if Path(samples).is_dir() else None
    return next(iter(getattr(samples, "shape", ())), None)


def _prepared(core: Core, stages: StagesOnCpu, arrays: Sequence[Array]) -> list[Array]:
    table = Frames(arrays[0], core.inputs[0]).table_on_host(copy=False) if core.network.options.takes_frames else None
    read = [table.rows, *arrays[1:]] if table else arrays
    return stages.before([x.astype(at.dtype, copy=False) for at, x in zip(core.signature.inputs, read, strict=True)])


def _checked_count(inputs: Sequence[Array], graph: Graph, first: int) -> int:
    """How many samples these are, once each is known to be finite."""
    rows = [len(x) if node.batched else 1 for x, node in zip(inputs, graph.inputs.values(), strict=True)]
    for x, count in zip(inputs, rows, strict=True):
        for row in np.flatnonzero(~np.isfinite(x).reshape(count, -1).all(1))[:1]:
            raise Error(f"calibration sample {first + row}: it holds NaN or infinity")
    return max(rows)


def _each_sample(samples: Any, core: Core) -> Iterator[Sequence[Any]]:
    """The arguments of one call at a time."""
    if isinstance(samples, str | os.PathLike):
        samples = _in_files(Path(samples), core)
    elif isinstance(samples, Mapping) or hasattr(samples, "shape"):
        samples = [samples]
    if not isinstance(samples, Iterable):
        raise Error(
            f"calibration is a {type(samples).__name__}; give an iterable of inputs, a .npy or .npz, or a folder"
        )
    for sample in samples:
        if isinstance(sample, Mapping):
            yield [{name: _on_host(x) for name, x in sample.items()}]
        elif not isinstance(sample, tuple | list):
            yield [_on_host(sample)]
        elif core.network.options.takes_frames and all(len(getattr(x, "shape", ())) == 3 for x in sample):
            yield from ([_on_host(frame)] for frame in sample)
        else:
            yield list(map(_on_host, sample))


def _in_passes(sample: Sequence[Any], core: Core) -> Iterator[Sequence[Any]]:
    """A batch that is larger than the engine's is cut up. What is wrong with any other is left for the checks."""
    is_named = len(sample) == 1 and isinstance(sample[0], Mapping)
    given = sample[0] if is_named else dict(zip([x.name for x in core.inputs], sample, strict=False))
    stacked, step = [x for x in core.inputs if x.batched], core.signature.max_batch
    if not stacked and core.inputs[0].shape and (rows := core.inputs[0].shape[0]):  # its batch is fixed
        stacked, step = [x for x in core.inputs if x.shape[:1] == (rows,)], rows
    cut = [x.name for x in stacked if getattr(given.get(x.name), "ndim", None) == len(x.shape)]
    lengths = {len(given[name]) for name in cut}
    if len(lengths) != 1 or max(lengths) <= step or len(sample) > len(core.inputs):
        yield sample
        return
    for start in range(0, max(lengths), step):
        part = {name: x[start : start + step] if name in cut else x for name, x in given.items()}
        yield [part] if is_named else list(part.values())


def _on_host(given: Any) -> Any:
    if is_torch(given):
        return torch_to_numpy(given.cpu())
    if (ordinal := gpu_of(given)) is None:
        return given
    array = import_array(given, gpu := Device(ordinal), None)
    gpu.synchronize()
    return array.numpy()


def _in_files(path: Path, core: Core) -> Iterable[Any]:
    if path.suffix.lower() in ARRAY_SUFFIXES:
        return read_in_batches(path, {tensor.name: tensor.batched for tensor in core.inputs})
    if not path.is_dir():
        raise Error(f"calibration is {path}, which is no .npy file, .npz file, folder of images or TensorRT cache")
    if not core.network.options.takes_frames:
        raise Error(
            "to calibrate on images, the engine must know how to scale them; give `preprocess`, or flags such as "
            "--fit, --mean and --std, or else give arrays"
        )
    return (read_frame(image)[None] for image in images_in(path))
