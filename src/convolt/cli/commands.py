"""One function for each command."""

import time
from pathlib import Path
from typing import Annotated

import typer

import convolt
from convolt.base.errors import Error
from convolt.base.progress import progress
from convolt.cli import diagnosis, doctor, pictures, printing, serve
from convolt.cli.flags import (
    OUTPUT,
    AsJson,
    Device,
    Model,
    ModelPath,
    RandomWeights,
    Seconds,
    Weights,
    option,
    takes_model,
)
from convolt.cli.help import PlainCommand

app = typer.Typer(
    help="Compile a trained vision network for an NVIDIA GPU, and run it.",
    epilog="convolt COMMAND --help lists a command's flags.",
    context_settings={"help_option_names": ["--help", "-h"]},
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
_command = app.command(cls=PlainCommand)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"convolt {convolt.__version__}")
        raise typer.Exit


@app.callback()
def _before_a_command(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Typer takes the flags that need no command from such a function."""


@_command
@takes_model
def build(model: Model, output: Annotated[Path, option("ENGINE", "The file to write.", *OUTPUT)]) -> None:
    """Compile a model, and save the engine."""
    from convolt.engine.reports import describe_engine
    from convolt.plan.engine_file import is_engine_file
    from convolt.vision.destinations import refuse_overwriting

    refuse_overwriting([output], [] if is_engine_file(model.path) else model.files())  # an engine may be renewed
    start = time.perf_counter()
    with model.open() as engine:
        engine.save(output)
        printing.built(describe_engine(engine), output, time.perf_counter() - start)


_command(pictures.run)
_command(pictures.detect)


@_command
@takes_model
def inspect(model: Model, as_json: AsJson = False) -> None:
    """Show the inputs, outputs, memory and kernels.

    Lists each kernel with its layers and its estimated time. With --target this needs no GPU.
    """
    from convolt.engine.reports import describe_with_estimates

    with model.open() as engine:
        printing.report(describe_with_estimates(engine), as_json, printing.description)


_command(diagnosis.bench)
_command(diagnosis.profile)
_command(diagnosis.verify)
_command(serve.serve)
_command(doctor.doctor)


@_command
def export(
    model: ModelPath,
    output: Annotated[Path, option("FILE", "The .onnx file to write.", *OUTPUT)],
    weights: Weights = None,
    random_weights: RandomWeights = False,
) -> None:
    """Write a model, or the one inside an engine, as ONNX."""
    from convolt.engine.opening import export_file
    from convolt.vision.destinations import refuse_overwriting

    refuse_overwriting([output], Model(model, weights=weights).files())
    with progress(f"Reading {model.name}"):
        export_file(model, output, weights, random_weights)
    print(f"Wrote {output}")


@_command
def demo(
    batch: Annotated[int | None, option("N", "The batch size. Default: 1600 on a GPU, else 8.", min=1)] = None,
    seconds: Seconds = 1.0,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Build, check and time a small built-in network."""
    from convolt.cli.checkup.demo import run_demo

    with progress("Building and running the reversi network"):
        result = run_demo(batch, seconds, device)
    printing.report(result, as_json, printing.demo)
    if not result["matches"]:
        raise Error("the outputs differ from the reference; please report this, with the lines above")
