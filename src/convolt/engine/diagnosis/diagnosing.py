"""`Engine.profile` and `Engine.verify`, from their arguments on."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

from convolt.analysis.report.parts import PartsProfile
from convolt.analysis.report.results import Profile, Verification
from convolt.base.arrays import Array
from convolt.base.errors import Error
from convolt.engine import interop
from convolt.engine.core import Core
from convolt.engine.diagnosis.seeded import seeded_inputs
from convolt.engine.frames.engine import FrameCore
from convolt.engine.on_gpu import OnGpu
from convolt.model.signature import Shapes


def profile_engine(core: Core, inputs: Sequence[Any], against: Any) -> Profile | PartsProfile:
    from convolt.analysis.profile.profiling import Subject, take_profile
    from convolt.engine.fallback.backend import PartsCore
    from convolt.engine.fallback.reports import profile_parts

    if isinstance(core, PartsCore):
        if against is not None:
            raise Error('with fallback="cpu" a profile has no `against`; `convolt bench --against` compares whole runs')
        return profile_parts(core, checked_inputs(core, core.on_host(inputs))[0])
    network, backend = core.network, core.backend
    arrays, shapes, batch = checked_inputs(core, inputs, stacks_frames=False)
    if not isinstance(backend, OnGpu):
        raise Error(
            "a profile needs a GPU, and this engine is on the CPU; for an estimate, run: "
            "convolt inspect MODEL --target sm_90"
        )
    if batch > network.signature.max_batch:
        raise Error(
            f"a profile is of one pass, with a batch of up to {network.signature.max_batch}, but got {batch}; "
            "give fewer samples, or compile with a larger max_batch"
        )
    player = backend.runner(shapes)
    rival = None if against is None else rival_of(core, arrays, against)
    subject = Subject(network.options.float_precision, network.program(shapes), player, player.timeline)
    table = core.uploaded(arrays[0]) if isinstance(core, FrameCore) else None
    measurements = take_profile(
        subject, [table.rows, *arrays[1:]] if table else arrays, partial(core.call, *arrays), rival
    )
    if table:  # the kernels' input is its rows, which mean nothing to the caller
        height, width = table.rows[:, 1:3].max(0).tolist()
        measurements.input_shapes[core.inputs[0].name] = batch, height, width, 3
    plan = next(plan for plan in subject.program.plans if plan.max_batch >= batch)
    return replace(Profile(**vars(measurements)), model=network.source.name, why_in_floats=network.why_in_floats(plan))


def rival_of(core: Core, arrays: Sequence[Array], against: Any) -> tuple[str, Callable[[], object]]:
    from convolt.analysis.profile.rivals import rival_call

    if core.network.options.has_stages:
        raise Error("`against` compares the network alone; compile the model without `preprocess` and `head` for it")
    batched = [x.batched for x in core.inputs], [x.batched for x in core.outputs]
    return rival_call(against, core.network.source.model, arrays, *batched)


def verify_engine(core: Core, inputs: Sequence[Any], tolerance: float | None) -> Verification:
    from convolt.engine.diagnosis.verifying import verify_core
    from convolt.engine.fallback.backend import PartsCore
    from convolt.engine.fallback.reports import gpu_parts

    if tolerance is not None and not (isinstance(tolerance, Real) and 0 <= float(tolerance) < math.inf):
        raise Error(f"tolerance is {tolerance!r}; give a relative error, such as 0.01")
    if isinstance(core, PartsCore):  # the other parts are the reference itself
        parts = gpu_parts(core, checked_inputs(core, core.on_host(inputs))[0])
        if not parts:
            raise Error('there is nothing to verify: with fallback="cpu", all of this run is on ONNX Runtime')
        found = [verify_core(part, arrays, tolerance, is_seeded=not inputs) for part, arrays in parts]
        outputs = {name: difference for each in found for name, difference in each.outputs.items()}
        return Verification(**vars(replace(min(found, key=lambda each: each.matches), outputs=outputs)))
    return Verification(**vars(verify_core(core, checked_inputs(core, inputs)[0], tolerance, is_seeded=not inputs)))


def checked_inputs(core: Core, inputs: Sequence[Any], stacks_frames: bool = True) -> tuple[list[Array], Shapes, int]:
    """The inputs on the host, the shapes that the engine builds for them, and their batch."""
    if core.network.options.finds_boxes and len(inputs) == 1:  # frames alone get the usual settings
        usual = dict(zip([x.name for x in core.inputs[1:]], seeded_inputs(core, None)[1:], strict=True))
        inputs = [usual | dict(inputs[0] if isinstance(inputs[0], Mapping) else {core.inputs[0].name: inputs[0]})]
    given = core.signature.in_order(inputs) if inputs else seeded_inputs(core, None)
    if interop.are_on_gpu(given, core.inputs):
        backend = core.gpu_backend()
        stream = interop.callers_stream(given, backend.gpu)
        borrowed = [interop.borrow(x, at, backend.gpu, stream) for x, at in zip(given, core.inputs, strict=True)]
        backend.gpu.synchronize()
        given = [array.numpy() for array in borrowed]
    check = core.checked_as_given if isinstance(core, FrameCore) and not stacks_frames else core.checked_on_host
    arrays, match = check(given)
    if not match.batch:
        raise Error("the batch is empty; give at least one sample")
    return arrays, match.shapes, match.batch
