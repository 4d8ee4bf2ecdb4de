"""The commands that say whether a speed is normal and whether an answer is right."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from convolt.base.errors import Error
from convolt.base.progress import progress
from convolt.cli import printing
from convolt.cli.flags import Against, AsJson, Model, Seconds, listed, option, takes_model

if TYPE_CHECKING:
    from convolt.analysis.report.parts import PartsProfile
    from convolt.analysis.report.results import Profile, Verification
    from convolt.engine.engine import Engine
    from convolt.engine.frames.images import Pixels

Inputs = Annotated[
    list[str] | None,
    typer.Argument(metavar="[[NAME=]INPUT...]", help=".npy, .npz or image files. Default: random values."),
]
_TOLERANCE = "The largest relative L2 error. Default: 0.01; 0.08 for bf16, 1e-4 for fp32, and 0.25 for int8."


@takes_model
def bench(
    model: Model,
    batch: Annotated[int | None, option("N", "The batch to time. Default: the largest.", min=1)] = None,
    batches: Annotated[str | None, option("1,8,64", "Time each of these batches.")] = None,
    against: Against = None,
    seconds: Seconds = 1.0,
    as_json: AsJson = False,
) -> None:
    """Measure latency and throughput, with and without copies."""
    from convolt.engine.reports import describe_device
    from convolt.engine.timing import time_engine
    from convolt.plan.engine_file import is_engine_file

    sizes = [] if batches is None else _batches(batches)
    if sizes and batch:
        raise Error("give either --batch or --batches")
    if model.max_batch is None and not is_engine_file(model.path):
        model = replace(model, max_batch=max(sizes, default=batch))
    with model.open() as engine, progress("Timing"):
        timings = [time_engine(engine, size, seconds, against) for size in (sizes if sizes else (batch,))]
    if sizes:
        printing.report({**describe_device(engine), "batches": timings}, as_json, printing.timings)
    else:
        printing.report(timings[0], as_json, printing.timing)


@takes_model
def profile(
    model: Model,
    inputs: Inputs = None,
    html: Annotated[Path | None, option("FILE", "Also write an HTML page with plots.")] = None,
    trace: Annotated[Path | None, option("FILE", "Also write a trace for Perfetto.")] = None,
    against: Against = None,
    as_json: AsJson = False,
) -> None:
    """Time each kernel on the GPU, and say what holds the run back."""
    from convolt.vision.destinations import refuse_overwriting
    from convolt.vision.inputs import assign_files

    model, pixels = model.split_scaling()
    with model.open() as engine, progress("Profiling"):
        read = [*model.files(), *(path for _, path in assign_files(inputs or (), engine))]
        refuse_overwriting(filter(None, [html, trace]), read)
        report = engine.profile(*_read(engine, inputs, pixels), against=against)
    _print(report, as_json)
    if html:
        _write(html, report.to_html())
    if trace:
        _write(trace, json.dumps(report.to_trace()))


@takes_model
def verify(
    model: Model,
    inputs: Inputs = None,
    tolerance: Annotated[float | None, option("E", _TOLERANCE)] = None,
    as_json: AsJson = False,
) -> None:
    """Compare with float32, and find the layer behind a mismatch."""
    model, pixels = model.split_scaling()
    with model.open() as engine, progress("Verifying"):
        report = engine.verify(*_read(engine, inputs, pixels), tolerance=tolerance)
    _print(report, as_json)
    if not report:
        raise Error("the outputs do not match the float32 reference")


def _batches(text: str) -> list[int]:
    sizes = listed(text)
    if not all(re.fullmatch(r"[1-9][0-9]*", size) for size in sizes):
        raise Error(f"--batches is {text!r}; give whole numbers from 1 up, as in 1,8,64")
    return list(map(int, sizes))


def _read(engine: "Engine", files: Sequence[str] | None, pixels: "Pixels") -> list[Any]:
    from convolt.vision.inputs import assign_files, read_inputs

    return [read_inputs(assign_files(files, engine), engine, pixels)] if files else []


def _print(report: "Profile | PartsProfile | Verification", as_json: bool) -> None:
    print(json.dumps(report.to_json(), indent=2) if as_json else report)


def _write(path: Path, text: str) -> None:
    from convolt.base.files import writing

    with writing(path) as file:
        file.write(text.encode())
