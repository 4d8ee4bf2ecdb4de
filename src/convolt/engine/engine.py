"""A compiled network as users see it, and the way back from its file."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from convolt.analysis.report.parts import PartsProfile
from convolt.analysis.report.results import Profile, Verification
from convolt.base.arrays import Array, format_shape
from convolt.base.errors import Error
from convolt.base.files import InMemory, content_of
from convolt.base.limits import within_host_memory
from convolt.engine.binding import Run
from convolt.engine.core import Core
from convolt.engine.diagnosis.diagnosing import profile_engine, verify_engine
from convolt.engine.job import Job
from convolt.engine.starting import start_core
from convolt.model.devices import find_gpu
from convolt.model.saving import load_network, network_bytes, save_network
from convolt.model.signature import Tensor
from convolt.plan.engine_file import PathLike


class Engine:
    """Made by `convolt.compile` or `convolt.load`. Any number of threads may call it."""

    __module__ = "convolt"

    def __init__(self, core: Core) -> None:
        self._core = core

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        """Each has `name`, `shape`, `dtype`, `layout` and `batched`."""
        return self._core.inputs

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return self._core.outputs

    @property
    def device(self) -> str:
        """Where it runs: "cpu" or "cuda:N"."""
        return self._core.device

    @property
    def tier(self) -> str | None:
        """Its set of kernels: "hopper", "mma" or "fma". None if it has been built only for the CPU."""
        target = self._core.network.target
        return target.tier if target else None

    def __call__(self, *inputs: Any, **by_keyword: Any) -> Any:
        """Run on inputs given by position or in one dict. Gives an array, or a tuple for several outputs."""
        if by_keyword:
            raise Error(f"give inputs by position or in one dict, as in engine({{{next(iter(by_keyword))!r}: x}})")
        return self._core.call(*inputs)

    def submit(self, *inputs: Any) -> Job:
        """Start a run, and return a job whose `result()` gives the outputs. Blocks while four runs are in flight.

        Ordinary arrays are copied at once. Leave pinned buffers and GPU arrays alone until `job.input_consumed`.
        """
        return self._core.submit(*inputs)

    def map(self, batches: Iterable[Any]) -> Iterator[Any]:
        """The result for each item, in order. An item is what a call takes, or a tuple or list of its inputs.

        `batches` is read a few items ahead, on another thread. It may refill its buffers from item to item.
        """
        return self._core.map(batches)

    def pinned_inputs(self, *shapes: Any) -> tuple[Array, ...]:
        """New arrays in pinned memory, one for each input, which upload with no extra copy. `shapes` are optional."""
        return self._core.pinned_inputs(*shapes)

    def refit(self, model: Any, *, weights: str | os.PathLike[str] | None = None, calibration: Any = None) -> None:
        """Take the weights of a model, file or state dict of the same architecture. If that fails, nothing changes.

        An "int8" engine keeps its ranges unless it is given new samples as `calibration`.
        """
        from convolt.engine.calibrating import recalibrated

        self._core.refit(model, weights, lambda source: recalibrated(source, self._core, calibration))

    def bind(self, *inputs: Any) -> Run:
        """A callable that runs on these very arrays each time, with no copies, and overwrites its `outputs`.

        The arrays must be on the engine's device, with the dtypes and layouts of `engine.inputs`.
        """
        return self._core.bind(*inputs)

    @within_host_memory()
    def profile(self, *inputs: Any, against: Any = None) -> Profile | PartsProfile:
        """Time each kernel against the GPU's limits, on these inputs or random ones. The result prints as a table.

        `against` is "onnxruntime" or a `torch.nn.Module`, to be timed beside it.
        """
        return profile_engine(self._core, inputs, against)

    @within_host_memory()
    def verify(self, *inputs: Any, tolerance: float | None = None) -> Verification:
        """Compare with the float32 reference, on these inputs or random ones. The result is true if they match.

        `tolerance` is a relative L2 error. Default: 1e-2, 8e-2 for bf16, 1e-4 for fp32, and 0.25 for int8.
        An engine with `preprocess` or `head` takes uint8 images, and those steps are checked too.
        """
        return verify_engine(self._core, inputs, tolerance)

    def overflows(self) -> dict[str, int]:
        """The layers in which float16 has overflowed so far, and how often that was seen. It waits for no run."""
        return self._core.overflows()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the engine as one file. If that is interrupted, an older file stays whole."""
        self._core.require_open()
        if not isinstance(path, str | os.PathLike):
            advice = "; for a file object, use file.write(engine.to_bytes())" if hasattr(path, "write") else ""
            raise Error(f"save takes the path of the file to write, not a {type(path).__name__}{advice}")
        save_network(self._core.network, Path(path))

    def to_bytes(self) -> bytes:
        """What `save` would write. `convolt.load` takes it."""
        self._core.require_open()
        return network_bytes(self._core.network)

    def close(self) -> None:
        """Wait for the runs in flight and free the GPU's memory. Outputs that were handed out stay valid."""
        self._core.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        return load, (self.to_bytes(), self.device)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{x.name}: {format_shape(x.shape)} {x.dtype}" for x in side)
            for side in (self.inputs, self.outputs)
        )
        return f"<convolt.Engine ({inputs}) -> ({outputs}) on {self.device}>"


def core_of(engine: Engine) -> Core:
    """The way in for the rest of convolt."""
    return engine._core  # noqa: SLF001


def load(path: PathLike | InMemory | BinaryIO, device: str = "auto") -> Engine:
    """Open a saved engine: a path, its bytes or a binary file object.

    It is rebuilt from the model inside it if its kernels do not suit the GPU.
    """
    origin = Path(path) if isinstance(path, str | os.PathLike) else content_of(path)
    if origin is None:
        raise Error(f"load takes the path of an engine file, its bytes or a file object, not a {type(path).__name__}")
    gpu = find_gpu(device)
    return Engine(start_core(load_network(origin, gpu), gpu, device))


load.__module__ = "convolt"  # a pickled engine names it, and must open after it has moved
