"""New weights for a network: read from a model, an engine or a state dict, and checked against the old ones."""

import os
from collections.abc import Collection, Iterator, Mapping
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from convolt.base.arrays import Array, format_shape
from convolt.base.errors import Error
from convolt.base.files import content_of
from convolt.base.torch_tensors import is_torch, torch_to_numpy
from convolt.graph.from_onnx import declared_inputs
from convolt.graph.from_onnx.support import has_kernel
from convolt.model.meaning import keep_declared_sizes, require_same_meaning
from convolt.model.network import Network
from convolt.model.options import Options
from convolt.model.reading import is_module, read_source
from convolt.model.saving import load_source
from convolt.model.source import Source
from convolt.model.stages.exports import suited_to_head
from convolt.plan.engine_file import is_engine_file
from convolt.quantise.names import ONE, PREFIX
from convolt.quantise.scales import for_new_weights, with_calibration

_WRAPPERS = ("module.", "_orig_mod.")  # what DataParallel and torch.compile put before each key
_SAME_ARCHITECTURE = "the new weights must come from the same architecture"


def new_source(network: Network, model: Any, weights: Any) -> Source:
    old = network.source
    if isinstance(model, Mapping):
        if weights is not None:
            raise Error("weights applies only to a Caffe .prototxt or a Darknet .cfg; leave it out")
        new = old.with_tensors(_from_state_dict(old, model))
        if ONE not in old.tensors:
            return new
        check_tensors(old.tensors, new.tensors, ())
        return new.with_tensors(for_new_weights(old.model, new.tensors))
    model = content_of(model) or model
    new, brought = _read(network, model, weights)
    new = new.cut_at(network.options.outputs)
    for own, other in zip_longest(_structure(old.model), _structure(new.model)):
        if own != other:
            old_part, new_part = (part[0] if part else "nothing" for part in (own, other))
            moved = f"has {new_part} where the engine's has {old_part}"
            difference = f"differs from the engine's in {old_part}" if old_part == new_part else moved
            raise Error(f"the new model {difference}; {_SAME_ARCHITECTURE}, exported in the same way")
    require_same_meaning(old.model, network.options, new.model, brought)
    keep_declared_sizes(old.model, new.model)
    new.state_keys = old.state_keys
    return new if ONE not in old.tensors or ONE in new.tensors else _with_old_ranges(old, new)


def _with_old_ranges(old: Source, new: Source) -> Source:
    ranges = {name: array for name, array in old.tensors.items() if name.startswith(PREFIX)}
    check_tensors({name: array for name, array in old.tensors.items() if name not in ranges}, new.tensors, ())
    added = ranges | for_new_weights(old.model, {**new.tensors, **ranges})
    return Source(with_calibration(new.model, added), old.state_keys)


def _read(network: Network, model: Any, weights: Any) -> tuple[Source, Options | None]:
    if not (isinstance(model, str | os.PathLike | bytes) and is_engine_file(model)):
        was_exported = network.source.model.producer_name == "pytorch"  # as convolt 0.2.0 read every module
        source = read_source(model, weights, False, _examples(network) if is_module(model) else None, was_exported)
        source = source.with_custom_ops(list(filter(has_kernel, network.source.model.functions)))
        return suited_to_head(source, network.options), None
    if weights is not None:
        raise Error("an engine has its weights inside; leave `weights` out")
    return load_source(model if isinstance(model, bytes) else Path(model))


def check_tensors(old: Mapping[str, Array], new: Mapping[str, Array], frozen: Collection[str]) -> None:
    for name, before in old.items():
        if name not in new:
            raise Error(f"tensor {name!r} is missing; {_SAME_ARCHITECTURE}")
        after = new[name]
        if (after.shape, after.dtype) != (before.shape, before.dtype):
            raise Error(
                f"tensor {name!r} is {after.dtype} {format_shape(after.shape)}, not {before.dtype} "
                f"{format_shape(before.shape)}; {_SAME_ARCHITECTURE}"
            )
        if after is before:
            continue
        if name in frozen and not np.array_equal(after, before, equal_nan=True):
            raise Error(f"tensor {name!r} has changed, but its value is built into the engine; compile the model again")
        if not np.isfinite(after).all() and not np.array_equal(after, before, equal_nan=True):
            raise Error(f"tensor {name!r} holds NaN or infinity as {after.dtype}; check the training run")


def check_ties(new: Mapping[str, Array], tied: Collection[tuple[str, str]]) -> None:
    for first, second in sorted(tied):
        if not np.array_equal(np.ravel(new.get(first, ())), np.ravel(new.get(second, ()))):
            raise Error(
                f"the scales {first!r} and {second!r} were equal, so the engine rounds only once for both, but now "
                "they differ; compile the model again"
            )


def _from_state_dict(source: Source, state: Mapping[str, Any]) -> dict[str, Array]:
    if source.state_keys is None:
        raise Error(
            "a state dict fits only an engine that was compiled from a PyTorch module, as exporters rename and fold "
            "weights; refit with a model file that was exported in the same way"
        )
    tensors = source.tensors
    wanted, given = _unwrapped(dict.fromkeys(source.state_keys), tensors), _unwrapped(state, tensors)
    if unknown := [key for key in given if key not in wanted]:
        raise Error(f"the module has no tensor {unknown[0]!r}; {_SAME_ARCHITECTURE}")
    if missing := [key for key in wanted if key in tensors and key not in given]:
        raise Error(f"tensor {missing[0]!r} is missing from the state dict; {_SAME_ARCHITECTURE}")
    return {key: _own_copy(key, value, tensors[key].dtype) for key, value in given.items() if key in tensors}


def _unwrapped(state: Mapping[str, Any], tensors: Collection[str]) -> Mapping[str, Any]:
    for prefix in _WRAPPERS:
        if state and all(str(key).startswith(prefix) and key not in tensors for key in state):
            return _unwrapped({key.removeprefix(prefix): value for key, value in state.items()}, tensors)
    return state


def _own_copy(name: str, value: Any, dtype: np.dtype[Any]) -> Array:
    """The caller goes on training theirs."""
    try:
        array = torch_to_numpy(value) if is_torch(value) else np.asarray(value)
        with np.errstate(over="ignore"):  # infinity is refused later
            return array.astype(dtype, order="C", casting="same_kind")
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"tensor {name!r} cannot be read as {dtype}: {error}") from error


def _examples(network: Network) -> dict[str, tuple[tuple[int | None, ...], str]]:
    """As at the first export."""
    examples = {}
    for declared, tensor in zip(declared_inputs(network.source.model), network.signature.inputs, strict=False):
        asked = network.options.inputs.get(declared.name)
        examples[declared.name] = tensor.shape if not asked or asked.shape is None else asked.shape, declared.dtype
    return examples


def _structure(model: onnx.ModelProto) -> Iterator[tuple[str, object]]:
    """All but the values of tensors, as a description and the details. Declared sizes are left out."""
    yield "its opsets", sorted((opset.domain, opset.version) for opset in model.opset_import)
    yield "its functions", list(model.functions)
    for declared in declared_inputs(model):
        yield f"input {declared.name!r}", declared.dtype
    yield from _graph_structure(model.graph)


def _graph_structure(graph: onnx.GraphProto) -> Iterator[tuple[str, object]]:
    for node in graph.node:
        plain = [] if node.op_type in ("Constant", "If") else sorted(node.attribute, key=lambda each: each.name)
        yield f"the {node.op_type} that makes {', '.join(map(repr, node.output))}", (node.domain, [*node.input], plain)
        for branch in node.attribute if node.op_type == "If" else ():
            yield from _graph_structure(branch.g)
    yield "its outputs", [output.name for output in graph.output]
