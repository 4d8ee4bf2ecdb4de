"""One workload on the GPU: built, checked, and timed beside its peers. `benchmarks.run` calls the steps."""

import fcntl
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

import convolt
from benchmarks import deployed, workloads
from benchmarks.blocks import Conv
from benchmarks.meaning import VERY_LARGE, Meaning, calibration_for, relative_error
from benchmarks.suites import INT8_BUILDS, OTHER_BUILDS
from benchmarks.timing import as_cuda_graph, burst, burst_length, waits_for_the_gpu

_TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}


def export(model: nn.Module, x: Tensor, path: Path) -> Path:
    """Tracing runs the model on the CPU, so it gets one sample, and only a corner of a very large image."""
    example, open_axes = x[:1], {0: "batch"} if len(x) > 1 else {}
    if min(x.shape[2:]) > VERY_LARGE:
        example, open_axes = example[:, :, :64, :64], open_axes | {2: "height", 3: "width"}
    return _trace(model, example, path, open_axes)


def _trace(model: nn.Module, example: Tensor, path: Path, open_axes: dict[int, str]) -> Path:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (example,), path, dynamo=False, input_names=["x"], dynamic_axes={"x": open_axes})
    return path


def compile_like_the_peers(model: Path | onnx.ModelProto, shape: tuple[int, ...], **options: Any) -> convolt.Engine:
    """Float16 and channels last, in and out."""
    source = convolt.Input(shape, dtype="float16", layout="channels_last")
    return convolt.compile(model, source, output_dtype="float16", output_layout="channels_last", **options)


class Measurement:
    """Each step but the timing returns what it adds to the workload's row."""

    def __init__(self) -> None:
        torch.set_grad_enabled(False)
        self._engines: dict[str, convolt.Engine] = {}
        self._bound: dict[str, Any] = {}
        self._runs: dict[str, Callable[[], object]] = {}
        self._lengths: dict[str, int] = {}
        self._uncaptured: list[str] = []
        self._meaning: Meaning | None = None

    def machine(self) -> dict[str, Any]:
        gpu = torch.cuda.get_device_name()
        return {"gpu": gpu, "torch": str(torch.__version__), "cudnn": torch.backends.cudnn.version()}

    def prepare(self, name: str, precision: str, folder: Path) -> dict[str, Any]:
        """The ONNX file, and the result in a wider type than is timed.

        PyTorch keeps cuDNN's first choice for a layer and a type, and this step's choices are not made by timing.
        """
        torch.backends.cudnn.allow_tf32 = False
        self._precision, dtype = precision, _TYPES[precision]
        if name in deployed.DEPLOYED:  # their code may fix the batch that it is traced with
            model, x = deployed.make(name)
            self._file = _trace(model.cuda(), x.cuda(), folder / "model.onnx", {})
        else:
            model, x = workloads.make(name)
            self._file = export(model, x, folder / "model.onnx")
        x = x.to(torch.half if precision == "fp32" else dtype).cuda()
        exact_type = torch.float64 if precision == "fp32" else torch.float32
        with FlopCounterMode(display=False) as counter:
            self._exact = model.to("cuda", exact_type)(x.to(exact_type))
        torch.cuda.empty_cache()
        layout = {4: torch.channels_last, 5: torch.channels_last_3d}[x.dim()]
        self._model, self._x = model.to(dtype), x.to(dtype)
        if precision != "fp32":  # cuDNN's float32 kernels are for contiguous tensors
            self._model, self._x = model.to(memory_format=layout), self._x.to(memory_format=layout)
        return {"gflop": round(counter.get_total_flops() / 1e9, 1)}

    def build(self, other_builds: tuple[str, ...]) -> dict[str, Any]:
        try:
            self._build("convolt", self._file)
        except convolt.Error as error:
            return {"refused": str(error).removeprefix(f"{self._file}: ")}
        for name in filter(OTHER_BUILDS.__contains__, other_builds):
            self._build(name, self._file, **OTHER_BUILDS[name])
        return self._build_in_bytes([name for name in other_builds if name in INT8_BUILDS])

    def run_pytorch(self, as_peer: bool) -> dict[str, Any]:
        torch.backends.cudnn.benchmark = as_peer
        self._torch_error = relative_error(self._model(self._x), self._exact)
        if as_peer:
            self._add_peer("cudnn", self._model)
            if any(isinstance(part, Conv) for part in self._model.modules()):
                Conv.fused = True
                self._add_peer("cudnn_fused", self._model)
                Conv.fused = False
        torch.cuda.empty_cache()
        return {"torch_error": self._torch_error}

    def compile_pytorch(self, gpu_lock: Path) -> dict[str, Any]:
        """Inductor picks among its kernels by timing them, which it does with the GPU to itself."""
        from torch._inductor import config
        from torch._inductor.runtime.benchmarking import benchmarker

        config.freezing = True
        benchmarker.benchmark_gpu = partial(_holding, gpu_lock, benchmarker.benchmark_gpu)
        compiled = torch.compile(self._model)
        compiled(self._x)
        torch.cuda.synchronize()
        self._add_peer("torch_compile", compiled)
        return {}

    def warm_up(self) -> list[str]:
        """Returns the runners' names."""
        seconds = 0.2 if self._precision == "fp32" else 0.4
        self._lengths = {name: burst_length(run, seconds) for name, run in self._runs.items()}
        return list(self._runs)

    def time_burst(self, runner: str) -> float:
        self._runs[runner]()  # the caches hold another runner's data
        return burst(self._runs[runner], self._lengths[runner])

    def check(self) -> dict[str, Any]:
        """Of the outputs that the timed runs left."""
        row: dict[str, Any] = {"uncaptured": self._uncaptured} if self._uncaptured else {}
        if not self._bound:
            return row
        errors = {name: relative_error(bound.outputs, self._exact) for name, bound in self._bound.items()}
        allowed = 1e-4 if self._precision == "fp32" else 2 * self._torch_error + 1e-3
        if self._meaning:
            in_bytes = {name: self._bound[name].outputs for name in self._bound if name in INT8_BUILDS}
            row["int8"] = {"relative_error": errors["int8"]} | self._meaning.judge(in_bytes, self._exact, allowed)
        accurate = all(error <= allowed for name, error in errors.items() if name not in INT8_BUILDS)
        return row | {"relative_error": errors.pop("convolt"), "other_errors": errors, "accurate": accurate}

    def time_host_calls(self) -> dict[str, Any]:
        engine, x = self._engines["convolt"], self._x.cpu().numpy()

        def once() -> float:
            started = time.perf_counter()
            engine(x)
            return time.perf_counter() - started

        return {"numpy_to_numpy_ms": round(1000 * statistics.median(once() for _ in range(200)), 4)}

    def _build_in_bytes(self, names: list[str]) -> dict[str, Any]:
        """Those for other GPUs come from the export of the one that is calibrated."""
        if not names:
            return {}
        try:
            self._build("int8", self._file, precision="int8", calibration=calibration_for(self._x))
        except convolt.Error as error:
            return {"int8": {"refused": str(error)}}
        self._meaning = Meaning(self._engines["int8"], self._x, self._file.with_suffix(".qdq.onnx"))
        for name in (name for name in names if name != "int8"):
            self._build(name, self._meaning.file, **OTHER_BUILDS[INT8_BUILDS[name]])
        return {}

    def _build(self, name: str, file: Path, **options: Any) -> None:
        shape, x = tuple(self._x.shape), self._x
        options = {"precision": self._precision} | options
        if self._precision == "fp32":
            engine = convolt.compile(file, shape, **options)
        else:
            engine, x = compile_like_the_peers(file, shape, **options), x.half()
        self._engines[name], self._bound[name] = engine, engine.bind(x)
        self._runs[name] = partial(self._bound[name], stream=torch.cuda.current_stream())
        self._runs[name]()
        torch.cuda.synchronize()

    def _add_peer(self, name: str, model: Callable[[Tensor], object]) -> None:
        run = partial(model, self._x)
        if waits_for_the_gpu(run):
            self._uncaptured.append(name)
            self._runs[name] = run
        else:
            self._runs[name] = as_cuda_graph(run)


def _holding(lock: Path, action: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """This kind of lock is let go when its process dies, and a process may take it twice."""
    with lock.open("w") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        return action(*arguments, **options)
