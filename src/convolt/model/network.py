"""A model with its build options, and the programs built from them: what an engine file holds."""

import hashlib
import json
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from convolt.base.dtypes import require_precision
from convolt.base.errors import Error
from convolt.base.limits import LimitError, within_host_memory
from convolt.base.recent import Recent
from convolt.base.target import Target
from convolt.base.version import VERSION
from convolt.model.consistency import require_same_signature
from convolt.model.options import Options
from convolt.model.signature import Shapes, Signature
from convolt.model.sizes import frame_size_in, shapes_built_ahead
from convolt.model.source import Source
from convolt.plan.plan import PackedWeight, Plan, Program
from convolt.plan.sizes import merged, split_by_size

if TYPE_CHECKING:
    import onnx

    from convolt.compiler.planning import Chooser
    from convolt.compiler.program import Draft
    from convolt.graph.graph import Graph
    from convolt.model.repacking import Repacker
    from convolt.runtime import Device

SIZES_KEPT = 8
_LADDER_STEP = 4
_Built = TypeVar("_Built")


class Network:
    """Running a saved program imports neither ONNX nor the compiler."""

    def __init__(
        self,
        source: Source,
        options: Options,
        target: Target | None,
        signature: Signature | None = None,
        program: Program | None = None,
        stock: Program | None = None,
    ) -> None:
        """With no `target` it is only for the CPU. A `signature` comes with the `program` that was built to it."""
        if target:
            require_precision(options.precision, target)
        self.source, self.options, self.target = source, options, target
        self.stock = stock  # kernels for the sizes to come; with none, each has its own compiled
        self.tuning_gpu: Device | None = None  # where set, each program is tuned on it
        self.lock = threading.RLock()  # held by a refit, and by whoever builds from the source or saves it
        self._qdq: tuple[Source, onnx.ModelProto] | None = None
        self._usual_graph: Graph | None = None
        self._repacker: Repacker | None = None
        self.frozen_weights = set(program.frozen_weights if program else ())  # their values shaped some graph
        self.tied_weights = set(program.tied_weights if program else ())
        self._is_described = signature is None  # else the signature is a file's word, until the source is read
        self.runs_in_parts = False  # then it has no graph or program of its own
        if signature is None:
            signature = self._describe()
        self.signature = signature
        self.sizes = shapes_built_ahead(signature, options)  # the first is the usual one
        parts = split_by_size(program) if program else []
        keys = self.sizes if options.takes_frames else map(input_shapes, parts)
        self._programs = Recent(SIZES_KEPT, zip(keys, parts, strict=False), lasting=self.sizes)

    @property
    def model(self) -> "onnx.ModelProto":
        """What it computes. The source of an eight-bit network keeps the float weights too."""
        from convolt.quantise.writing import as_qdq

        if self.options.precision != "int8":
            return self.source.model
        if self._qdq is None or self._qdq[0] is not self.source:
            self._qdq = self.source, as_qdq(self.source.model)
        return self._qdq[1]

    def why_in_floats(self, plan: Plan | None) -> dict[str, str]:
        """For the layers of an eight-bit network that multiply floats."""
        launches = plan.launches if plan else None
        if self.options.precision != "int8" and not any(x.work.has_bytes for x in launches or ()):
            return {}
        from convolt.quantise.reasons import why_in_floats

        return why_in_floats(self.source.model, launches, self.options.keep_fp32)

    def graph(self, shapes: Shapes) -> "Graph":
        from convolt.model.stages.assembly import stages_for

        bare = self.bare_graph(shapes)
        return stages_for(bare, self.options, self.source.model).around(bare)

    def bare_graph(self, shapes: Shapes) -> "Graph":
        """The network without the stages before and after it."""
        from convolt.model.importing import describe, describe_frame_size, graph_at

        if not self._is_described:
            of_model, self._usual_graph = describe(self.model, self.options, self.signature.why_batch_is_fixed)
            require_same_signature(self.signature, of_model)
            self._is_described = True
        graph = None
        if shapes == self.signature.usual_shapes:
            graph, self._usual_graph = self._usual_graph, None  # it holds a copy of every weight
        if graph is None and self.options.takes_frames:  # the shapes are the stages'
            fixed = self.signature.why_batch_is_fixed
            graph = describe_frame_size(self.model, self.options, fixed, frame_size_in(shapes))[1]
        graph = graph or graph_at(self.model, self.signature.inputs, shapes)
        self.frozen_weights |= graph.frozen_weights
        return replace(graph, keep_fp32=frozenset(self.options.keep_fp32))

    def program(self, shapes: Shapes) -> Program:
        with within_host_memory(), self.lock:
            return self._programs.get(shapes, self._build)

    @property
    def takes_any_image(self) -> bool:
        """Whether kernels can be made ahead for its open sizes. Volumes have too many cases."""
        are_images = 0 < max(x.shape[1:].count(None) for x in self.signature.inputs) <= 2
        return are_images and self.signature.usual_shapes is None and not self.runs_in_parts

    def stock_up(self) -> None:
        if self.target and self.takes_any_image:
            from convolt.model.stocking import build_stock

            with within_host_memory(), self.lock:
                key, frozen = build_key(self.source, self.options, self.target), set(self.frozen_weights)
                self.stock = build_stock(key, self.signature.inputs, self.target, self._draft_for_any_size)
                self.frozen_weights = frozen  # no plan is kept

    def main_program(self) -> Program | None:
        """The one for the usual shapes, else for the newest size, if any has come."""
        if self.runs_in_parts:
            return None
        if self.target and self.sizes:
            return self.program(self.sizes[0])
        return next(reversed(self._programs.values()), None)

    def saved_program(self) -> Program | None:
        """With the plans of all the sizes that are built ahead."""
        return merged(list(map(self.program, self.sizes))) if self.target and self.sizes[1:] else self.main_program()

    def packed_weights(self, loaded: Mapping[str, PackedWeight]) -> dict[str, PackedWeight]:
        """Those of every program, and those `loaded` for programs that are forgotten here."""
        return {**loaded, **{name: x for program in self._programs.values() for name, x in program.weights.items()}}

    def repack(self, source: Source, loaded: Mapping[str, PackedWeight]) -> dict[str, PackedWeight]:
        """The `packed_weights` of a new source."""
        from convolt.model.repacking import Repacker

        old = self.packed_weights(loaded)
        if self._repacker is None or self._repacker.roots.keys() != old.keys():
            self._repacker = Repacker(old, source.tensors)
        return self._repacker.repack(old, source.tensors)

    def adopt(self, source: Source, weights: Mapping[str, PackedWeight]) -> None:
        self.source, self._usual_graph = source, None
        for program in self._programs.values():
            program.weights = {name: weights[name] for name in program.weights}

    def _describe(self) -> Signature:
        from convolt.model.importing import describe, describe_in_parts

        try:
            signature, self._usual_graph = describe(self.model, self.options)
        except Error as error:
            if not self.options.fallback or any(isinstance(each, LimitError) for each in (error, error.__cause__)):
                raise
            signature, self.runs_in_parts = describe_in_parts(self.source.model, self.options), True
        return signature

    def _build(self, shapes: Shapes) -> Program:
        from convolt.compiler.program import build_program
        from convolt.compiler.stock import from_stock
        from convolt.model.tuning import tuned

        packed = self.packed_weights({})  # sizes share most of them
        if self.stock and self._is_for_the_stock(shapes):
            draft = self._draft_for_any_size(shapes, partial(from_stock, self.stock.kernels))
            program = draft.finish(self.stock.kernels, packed)
        else:
            build = self._with_arguments(build_program, shapes)
            program = tuned(build, self.tuning_gpu) if self.tuning_gpu else build()
            program.weights |= {name: packed[name] for name in program.weights.keys() & packed.keys()}
        self.frozen_weights.update(program.frozen_weights)
        self.tied_weights.update(program.tied_weights)
        return program

    def _is_for_the_stock(self, shapes: Shapes) -> bool:
        """Where the batch is a size like any other, the stock is for one sample."""
        pairs = zip(self.signature.inputs, shapes, strict=True)
        has_its_batch = all(shape[0] == 1 for tensor, shape in pairs if tensor.shape[:1] == (None,))
        return has_its_batch and shapes not in self.sizes and not self.tuning_gpu

    def _draft_for_any_size(self, shapes: Shapes, choose: "Chooser") -> "Draft":
        from convolt.compiler.program import draft_program

        return self._with_arguments(draft_program, shapes)(for_any_size=choose)

    def _with_arguments(self, build: Callable[..., _Built], shapes: Shapes) -> Callable[..., _Built]:
        from convolt.compiler.program import Storage

        graph, options = self.graph(shapes), self.options
        inputs, outputs = (
            {tensor.name: Storage(tensor.dtype, tensor.layout) for tensor in side}
            for side in (self.signature.inputs, self.signature.outputs)
        )
        batches = ladder(graph.batch) if options.max_batch else None
        return partial(
            build, graph, self.target, options.float_precision, inputs, outputs, batches, True, sums=options.sums
        )


def build_key(source: Source, options: Options, target: Target) -> str:
    """Names in the cache what this release makes of them."""
    digest = hashlib.sha256(source.serialised())
    digest.update(json.dumps([options.to_json(), repr(target), VERSION]).encode())
    return digest.hexdigest()[:32]


def ladder(max_batch: int) -> list[int]:
    """The batches to make plans for. The best tiles for a batch serve well enough down to the next."""
    powers = (_LADDER_STEP**step for step in range(max_batch.bit_length()))
    return [*(batch for batch in powers if 2 * batch <= max_batch), max_batch]


def input_shapes(program: Program) -> Shapes:
    return tuple(port.shape for port in program.plans[-1].inputs)
