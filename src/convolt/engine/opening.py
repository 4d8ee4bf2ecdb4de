"""The ways to get an engine: from a model, or from an engine file."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from convolt.base.dtypes import require_precision
from convolt.base.errors import Error
from convolt.base.files import content_of, writing
from convolt.base.limits import within_host_memory
from convolt.engine.engine import Engine, load
from convolt.engine.starting import start_core
from convolt.model.devices import choose_target, find_gpu, runs_on
from convolt.model.network import Network
from convolt.model.options import USUAL_FRAME, USUAL_MASKS, Input, Options, as_input, inputs_by_name
from convolt.model.reading import is_module, read_source
from convolt.model.saving import load_source
from convolt.model.source import Source
from convolt.model.stages.preprocess import Preprocess, overlay
from convolt.plan.engine_file import PathLike, is_engine_file
from convolt.readers import Examples
from convolt.runtime import Device

if TYPE_CHECKING:
    from convolt.model.custom_ops import CustomOp


def compile(
    model: Any,
    inputs: Any = None,
    *,
    weights: PathLike | None = None,
    random_weights: bool = False,
    max_batch: int | None = None,
    precision: str = "fp16",
    keep_fp32: Sequence[str] = (),
    output_dtype: Any = None,
    output_layout: str | None = None,
    device: str = "auto",
    target: str | float | None = None,
    tier: str | None = None,
    tune: bool = False,
    preprocess: Preprocess | None = None,
    head: str | None = None,
    max_candidates: int | None = None,
    max_detections: int | None = None,
    class_thresholds: bool = False,
    max_masks: int = USUAL_MASKS,
    max_frame: tuple[int, int] = USUAL_FRAME,
    full_size: bool = False,
    tile: int | Sequence[int] | None = None,
    overlap: int | Sequence[int] | None = None,
    contexts: int = 1,
    sizes: Sequence[Any] = (),
    sums: str = "fp32",
    calibration: Any = None,
    max_error: float | None = None,
    outputs: Sequence[str] | None = None,
    fallback: str | None = None,
    ops: "Sequence[CustomOp]" = (),
) -> Engine:
    """Compile a network.

    Args:
        model: A path (.onnx, .prototxt, .cfg), the bytes of an ONNX file or a binary file object that holds them,
            an `onnx.ModelProto` or a `torch.nn.Module`.
        inputs: A shape, an example array, a `convolt.Input`, or a dict of them by name. Default: the model's own.
        weights: A .caffemodel or .weights file. Default: the one named like the model.
        random_weights: Give a .prototxt or .cfg random weights, for timing.
        max_batch: Any batch up to this runs in one pass. Default: the example's or the model's batch, else 1.
        precision: "fp16", "bf16", "fp32" or "int8".
        keep_fp32: Names of layers that stay in float32. `Engine.verify` says which need to.
        output_dtype: The type of the float outputs. Default: the model's own.
        output_layout: "contiguous" (the default) or "channels_last".
        device: "auto", "cpu", "cuda" or "cuda:N". "auto" takes the CPU only where there is no GPU.
        target: The GPU to build for, such as "RTX 3060" or "sm_86". It need not be present.
        tier: The kernels to use: "hopper", "mma" (any tensor cores) or "fma" (none). Default: the target's best.
        tune: Time each layer's candidate kernels on the GPU, for about 20 seconds, and keep the fastest.
        preprocess: Makes the engine take uint8 images of any size ("frames"), and resize and normalise them.
        head: Decodes the output into boxes ("auto", or a kind such as "yolox"), or each pixel's class ("class_map").
        max_candidates: The most boxes of a frame that go into NMS. Default: 4096.
        max_detections: The most boxes of a frame that are kept. Default: all, or 300 with keypoints.
        class_thresholds: Give a detector one more input, with a threshold for each class.
        max_masks: The most objects of a frame that a segmentation head keeps.
        max_frame: The largest height and width of a frame, for masks and for `full_size`.
        full_size: Enlarge the class map, or a one-channel output, to the size of the frame.
        tile: Run an image or volume of any size in fixed memory, in tiles of this size.
        overlap: The pixels that are added on each side of a tile. Default: the network's receptive field.
        contexts: How many runs, from several threads or streams, may be on the GPU at once. They share the weights.
        sizes: Shapes of a dynamic input to build now and save. An engine that takes frames picks among them.
        sums: The type to accumulate in. "fp16" is meant for GeForce cards, and sums a few products at a time in it.
        calibration: For "int8": an iterable of what the engine takes, a .npy or .npz file, a folder of images, or
            TensorRT's calibration cache.
        max_error: For "int8": keep layers in float16 until the outputs' relative error on the samples is within this.
        outputs: Cut the model at these tensors or layers. Ops after the cut need not be supported.
        fallback: "cpu" runs the ops that convolt lacks on ONNX Runtime. Default: such ops are an error.
        ops: Your own ops, each a `convolt.CustomOp`.
    """
    layout = "contiguous" if output_layout is None else output_layout
    options = Options({}, max_batch, precision, output_dtype, layout, target, tier, keep_fp32, sums=sums)  # type: ignore[arg-type]
    options = replace(options, preprocess=preprocess, head=head, max_candidates=max_candidates, contexts=contexts)
    options = replace(options, max_detections=max_detections, class_thresholds=class_thresholds)
    options = replace(options, sizes=cast(Any, sizes))
    options = replace(options, max_masks=max_masks, max_frame=max_frame, full_size=full_size)
    options = replace(options, outputs=() if outputs is None else outputs, fallback=fallback)  # type: ignore[arg-type]
    options = replace(options, tile=tile, overlap=overlap)  # type: ignore[arg-type]
    gpu = find_gpu(device)
    model = content_of(model) or model
    if isinstance(model, str | os.PathLike | bytes) and is_engine_file(model):
        raise Error(f"{'this' if isinstance(model, bytes) else model} is an engine already; open it with convolt.load")
    source = read_source(model, weights, random_weights, _examples(model, inputs))
    with _naming(model):
        source = _suited(_with_ops(source, ops), options)
        if not isinstance(inputs, Mapping):  # one shape will do if the cut leaves one input
            source = source.cut_at(options.outputs)
        source, options = _cut(source, replace(options, inputs=inputs_by_name(inputs, _input_names(source))))
        return _build(_calibrated(source, options, gpu, calibration, max_error), options, gpu, device, tune)


def open_file(
    path: Path,
    inputs: Mapping[str | None, Mapping[str, Any]],
    options: Mapping[str, Any],
    device: str,
    weights: Path | None,
    random_weights: bool,
    tune: bool = False,
    calibration: Path | None = None,
    max_error: float | None = None,
    ops: "Sequence[CustomOp]" = (),
) -> Engine:
    """A model or an engine. Fields of `Input` and `Options` that are given replace an engine's own.

    The key None in `inputs` is the model's only input.
    """
    if is_engine_file(path) and not (
        inputs or options or weights or random_weights or tune or calibration or max_error or ops
    ):
        return load(path, device)
    gpu = find_gpu(device)
    source, old = _read_file(path, weights, random_weights)
    new = replace(old, **options)
    if old.preprocess:
        new = replace(new, preprocess=overlay(old.preprocess, new.preprocess))
    with _naming(path):
        source = _suited(_with_ops(source, ops), new)
        for key, fields in inputs.items():
            (name,) = inputs_by_name(Input() if key is None else {key: Input()}, _input_names(source))
            changed = Input(**{**asdict(new.inputs.get(name, Input())), **fields})
            new = replace(new, inputs={**new.inputs, name: changed})
        source, new = _cut(source, new)
        return _build(_calibrated(source, new, gpu, calibration, max_error), new, gpu, device, tune)


def export_file(path: Path, destination: Path, weights: Path | None, random_weights: bool) -> None:
    from convolt.quantise.writing import as_qdq

    source, options = _read_file(path, weights, random_weights)
    content = (Source(as_qdq(source.model)) if options.precision == "int8" else source).serialised()
    with writing(destination) as file:
        file.write(content)


def _read_file(path: Path, weights: Path | None, random_weights: bool) -> tuple[Source, Options]:
    if not is_engine_file(path):
        return read_source(path, weights, random_weights, None), Options()
    if weights or random_weights:
        raise Error(f"{path} is an engine, and has its weights inside; give other weights with the model's own file")
    return load_source(path)


def _examples(model: Any, inputs: Any) -> Examples | None:
    """For a module, which does not know its own inputs. Only indices and masks are exported as other than floats."""
    if inputs is None or not is_module(model):
        return None
    examples = {}
    for name, given in (inputs if isinstance(inputs, Mapping) else {"input": inputs}).items():
        shape, dtype = as_input(given).shape, str(getattr(given, "dtype", "")).removeprefix("torch.")
        if shape is None:
            raise Error(f"a PyTorch module does not know the shape of input {name!r}; give one, as in (1, 3, 224, 224)")
        examples[name] = shape, dtype if dtype in ("int32", "int64", "bool") else "float32"
    return examples


def _with_ops(source: Source, ops: Any) -> Source:
    from convolt.model.custom_ops import functions_of

    return source.with_custom_ops(functions_of(ops))


def _suited(source: Source, options: Options) -> Source:
    from convolt.model.stages.exports import suited_to_head

    return suited_to_head(source, options)


def _input_names(source: Source) -> Sequence[str]:
    from convolt.graph.from_onnx import declared_inputs

    return [declared.name for declared in declared_inputs(source.model)]


def _cut(source: Source, options: Options) -> tuple[Source, Options]:
    source = source.cut_at(options.outputs)
    left = _input_names(source)
    return source, replace(options, inputs={name: x for name, x in options.inputs.items() if name in left})


def _calibrated(source: Source, options: Options, gpu: Device | None, samples: Any, max_error: Any) -> Source:
    if options.precision != "int8" and samples is None and max_error is None:
        return source
    from convolt.engine.calibrating import calibrated

    if target := choose_target(options, gpu):
        require_precision(options.precision, target)  # before the long part
    return calibrated(source, options, gpu, samples, max_error)


def _build(source: Source, options: Options, gpu: Device | None, device: str, tune: bool) -> Engine:
    from convolt.model.stages.assembly import require_suitable_scaling

    require_suitable_scaling(options, source.model)
    network = Network(source, options, choose_target(options, gpu))
    if tune:
        if not (gpu and network.target and runs_on(network.target, gpu)):
            raise Error("tuning times kernels on the GPU that they are built for, and none is here; leave `tune` out")
        network.tuning_gpu = gpu
    network.stock_up()
    network.saved_program()
    return Engine(start_core(network, gpu, device))


@contextmanager
def _naming(model: Any) -> Iterator[None]:
    try:
        with within_host_memory():
            yield
    except Error as error:
        if isinstance(model, str | os.PathLike):
            error.args = (f"{model}: {error}",)
        raise
