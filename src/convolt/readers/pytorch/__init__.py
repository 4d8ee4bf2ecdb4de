"""PyTorch modules, through PyTorch's own ONNX exporter unless they are `plain/`."""

from typing import TYPE_CHECKING, Any

import onnx
import torch

from convolt.base.arrays import format_shape
from convolt.base.cuda_versions import install_command
from convolt.base.errors import Error
from convolt.readers.builder import IR_VERSION, OPSET
from convolt.readers.files import blaming
from convolt.readers.pytorch.names import name_nodes, name_outputs
from convolt.readers.pytorch.open_sizes import settle_open_sizes, watching_branches
from convolt.readers.pytorch.plain import read_plain
from convolt.readers.pytorch.quiet import quietly
from convolt.readers.pytorch.twin import arguments_for, float_dtype, inference_twin

if TYPE_CHECKING:
    from convolt.readers.examples import Examples

_OPEN_BATCH, _OPEN_SIZE = 2, 256  # what stands for an open size while tracing
_QUANTISING_PACKAGES = (
    "torch.ao.nn.quantized",
    "torch.ao.nn.intrinsic.quantized",
    "torch.ao.quantization.fake_quantize",
    "modelopt.torch.quantization",
)


def read_module(module: Any, examples: "Examples | None", by_exporter: bool = False) -> onnx.ModelProto:
    with blaming(type(module).__name__):
        if not examples:
            raise Error("a PyTorch module needs its input's shape, as in inputs=(1, 3, 224, 224)")
        with quietly():
            if not by_exporter and (plain := read_plain(module, examples)):
                return plain
        with watching_branches() as branches:
            program = _export_somehow(module, examples)
        if not program.model.graph.outputs:
            raise Error("its forward returns no tensor; check that it ends with a return")
        name_outputs(program)
        name_nodes(program)
        settle_open_sizes(program, examples, branches)
    model: onnx.ModelProto = program.model_proto
    model.ir_version = IR_VERSION
    return model


def _export_somehow(module: Any, examples: "Examples") -> Any:
    """With an open batch if the module allows it, else with the example's."""
    try:
        with quietly():
            twin = inference_twin(module)
            try:
                return _export(twin, examples, open_batch=True)
            except torch.onnx.OnnxExporterError:
                return _export(twin, examples, open_batch=False)
    except Error:
        raise
    except ImportError as error:
        raise Error(f"exporting it needs {error.name}; run: {install_command('torch')}") from error
    except Exception as error:
        shapes = ", ".join(format_shape(_example_sizes(shape)) for shape, _ in examples.values())
        raise Error(
            f"PyTorch could not export it for an input of {shapes}: {_root_cause(error)}\n{_way_out(module)}"
        ) from error


def _way_out(module: Any) -> str:
    for name, part in module.named_modules():
        if type(part).__module__.startswith(_QUANTISING_PACKAGES):
            return (
                f"It is quantised ({name or 'it'} is a {type(part).__name__}). Export it with "
                "torch.onnx.export(module, example, 'model.onnx', dynamo=False), after convert() if it is "
                "torch.ao's, and compile that file. "
                "Or compile the float module with precision='int8' and calibration=samples"
            )
    return "Check that it runs on that input, returns only tensors, and does not branch on a tensor's values"


def _export(twin: Any, examples: "Examples", open_batch: bool) -> Any:
    from convolt.readers.pytorch import attention, scatters  # they need onnxscript, whose absence the caller explains

    translations = {
        torch.ops.aten.scaled_dot_product_attention.default: attention.attention,
        torch.ops.aten.scatter_reduce.two: scatters.scatter_reduce,
    }
    tensors, open_axes = {}, torch.export.ShapesCollection()
    for name, (shape, dtype) in examples.items():
        is_float = dtype.startswith("float")
        tensor = torch.empty(_example_sizes(shape), dtype=float_dtype(twin) if is_float else getattr(torch, dtype))
        axes = [axis for axis, size in enumerate(shape) if size is None or (open_batch and axis == 0)]
        tensors[name], open_axes[tensor] = tensor, dict.fromkeys(axes, torch.export.Dim.AUTO)
    args, kwargs = arguments_for(twin, tensors)
    # Only these options keep every weight under its own name, and batch norm apart from the convolution.
    return torch.onnx.export(
        twin,
        args,
        kwargs=kwargs,
        input_names=list(examples),
        dynamic_shapes=open_axes.dynamic_shapes(twin, args, kwargs),
        opset_version=OPSET,
        dynamo=True,
        custom_translation_table=translations,
        optimize=False,
        verbose=False,
    )


def _example_sizes(shape: tuple[int | None, ...]) -> tuple[int, ...]:
    return tuple(size or (_OPEN_SIZE if axis else _OPEN_BATCH) for axis, size in enumerate(shape))


def _root_cause(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:400]}"
