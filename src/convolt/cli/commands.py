"""One function for each command."""

import time
from pathlib import Path
from typing import Annotated

import typer

from convolt.base.errors import Error
from convolt.cli import diagnosis, printing
from convolt.cli.flags import (
    AsJson,
    Bgr,
    Device,
    Mean,
    Model,
    ModelPath,
    RandomWeights,
    Std,
    Weights,
    numbers,
    takes_model,
)

app = typer.Typer(
    help="Compile a trained convolutional network for an NVIDIA GPU, and run it.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


@app.command()
@takes_model
def build(model: Model, output: Annotated[Path, typer.Option("--output", "-o", help="The engine to write.")]) -> None:
    """Compile a model, and save the engine."""
    from convolt.engine.reports import describe_engine

    start = time.perf_counter()
    with model.open() as engine:
        engine.save(output)
        printing.built(describe_engine(engine), output, time.perf_counter() - start)


@app.command()
@takes_model
def run(
    model: Model,
    inputs: Annotated[list[str], typer.Argument(metavar="[NAME=]INPUT...", help=".npy, .npz or image files.")],
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Save the outputs in this .npz.")] = None,
    mean: Mean = None,
    std: Std = None,
    bgr: Bgr = False,
    names: Annotated[Path | None, typer.Option(metavar="FILE", help="Class names, one a line.")] = None,
    top: Annotated[int, typer.Option(min=1, help="How many classes to print.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Run on arrays or images, and print the top classes or a summary of each output."""
    from convolt.vision.images import Pixels
    from convolt.vision.inputs import read_inputs
    from convolt.vision.outputs import read_names, save_outputs, summarise

    pixels = Pixels(numbers("--mean", mean), numbers("--std", std), bgr)
    class_names = read_names(names) if names else []
    with model.open() as engine:
        with printing.progress("Running"):
            results = engine(read_inputs(inputs, engine.inputs, pixels))
        if output:
            save_outputs(engine, results, output)
        printing.report(summarise(engine, results, top, class_names), as_json, printing.outputs)


@app.command()
@takes_model
def inspect(model: Model, as_json: AsJson = False) -> None:
    """Show inputs, outputs, memory, and the kernels with the layers that each covers and an estimate of its time."""
    from convolt.engine.reports import describe_with_estimates

    with model.open() as engine:
        printing.report(describe_with_estimates(engine), as_json, printing.description)


app.command()(diagnosis.bench)
app.command()(diagnosis.profile)
app.command()(diagnosis.verify)


@app.command()
def export(
    model: ModelPath,
    output: Annotated[Path, typer.Option("--output", "-o", help="The .onnx file to write.")],
    weights: Weights = None,
    random_weights: RandomWeights = False,
) -> None:
    """Write a model, or an engine's source, as standard ONNX."""
    from convolt.engine.opening import export_file

    with printing.progress(f"Reading {model.name}"):
        export_file(model, output, weights, random_weights)
    print(f"Wrote {output}")


@app.command()
def demo(
    batch: Annotated[int | None, typer.Option(min=1, help="Boards a run. Default: 1600 on a GPU, else 8.")] = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to measure each figure for.")] = 1.0,
    device: Device = "auto",
    as_json: AsJson = False,
) -> None:
    """Build a reversi network with seeded weights, check it against the reference, and time it."""
    from convolt.engine.demo import run_demo

    with printing.progress("Building and running the reversi network"):
        result = run_demo(batch, seconds, device)
    printing.report(result, as_json, printing.demo)
    if not result["matches"]:
        raise Error("the outputs differ from the reference; please report this, with the lines above")
