"""The commands that run a model on a user's files."""

import json
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from convolt.base.errors import Error
from convolt.base.progress import progress
from convolt.cli import printing
from convolt.cli.flags import OUTPUT, AsJson, Model, Names, option, takes_model

if TYPE_CHECKING:
    from convolt.base.arrays import Shape
    from convolt.engine.engine import Engine
    from convolt.engine.frames.images import Pixels

_RUN_OUTPUT = "Save all outputs (.npz), or the first as a picture (.png). For a folder of images, name a folder."
_THRESHOLD = "A box must score above this. A class may have its own, as in 0.25,person=0.6."
_SOURCES = "Images, folders, videos, a camera's number or a stream's URL. The last three need the video extra."


@takes_model
def run(
    model: Model,
    inputs: Annotated[
        list[str], typer.Argument(metavar="[NAME=]INPUT...", help=".npy, .npz or image files, or a folder of images.")
    ],
    output: Annotated[Path | None, option("PATH", _RUN_OUTPUT, *OUTPUT)] = None,
    overlay: Annotated[bool, typer.Option("--overlay", help="Draw the classes or mask over the input image.")] = False,
    names: Names = None,
    top: Annotated[int, option("N", "How many classes to print.", min=1)] = 5,
    as_json: AsJson = False,
) -> None:
    """Run on arrays or images, and print the top classes or a summary."""
    from convolt.engine.frames.images import is_image_name
    from convolt.vision.destinations import refuse_overwriting
    from convolt.vision.inputs import assign_files, folder_among
    from convolt.vision.names import read_names

    model, pixels = model.split_scaling()
    class_names, folder = read_names(names) if names else [], folder_among(inputs)
    if overlay and not (output and (folder or is_image_name(output))):
        raise Error("--overlay makes a picture; name it with -o, as in -o out.jpg")
    read = [*model.files(), *filter(None, [names])]
    with model.open() as engine, closing(_Runner(model, engine, pixels, overlay, top, class_names)) as runner:
        if folder:
            _run_folder(runner, folder, output, read, as_json)
            return
        files = assign_files(inputs, engine)
        refuse_overwriting(filter(None, [output]), [*read, *(path for _, path in files)])
        printing.report(runner.run(files, output), as_json, printing.outputs)


@dataclass
class _Runner:
    model: Model
    engine: "Engine"
    pixels: "Pixels"
    overlay: bool
    top: int
    names: Sequence[str]
    _other_size: "tuple[Shape, Engine] | None" = None

    def run(self, files: Sequence[tuple[str, Path]], output: Path | None) -> printing.Report:
        from convolt.engine.engine import core_of
        from convolt.engine.frames.images import is_image_name, is_photo_name, read_frame
        from convolt.vision.inputs import read_inputs
        from convolt.vision.outputs import save_outputs, summarise
        from convolt.vision.own_size import suited_to

        engine, image = self.engine, files[0][1]
        if output and is_image_name(output) and len(files) == 1 and is_photo_name(image):
            engine = suited_to(image, engine, self._engine_for)
        with progress("Running"):
            if core_of(engine).network.options.finds_boxes:
                raise Error("the engine is a detector; for images, use `convolt detect`")
            results = engine(read_inputs(files, engine, self.pixels))
        if output:
            save_outputs(engine, results, output, self.pixels, read_frame(image) if self.overlay else None)
        return summarise(engine, results, self.top, self.names)

    def close(self) -> None:
        if self._other_size:
            self._other_size[1].close()
        self._other_size = None

    def _engine_for(self, shape: "Shape") -> "Engine":
        if not self._other_size or self._other_size[0] != shape:
            self.close()
            self._other_size = shape, replace(self.model, shape=["x".join(map(str, shape))]).open()
        return self._other_size[1]


def _run_folder(runner: _Runner, folder: Path, output: Path | None, read: Sequence[Path], as_json: bool) -> None:
    from convolt.engine.frames.images import UnreadableImageError, images_in
    from convolt.vision.destinations import make_folder, refuse_overwriting, result_paths

    images, failures = images_in(folder), 0
    gives_pictures = runner.overlay or sum(size != 1 for size in runner.engine.outputs[0].shape[1:]) > 1
    paths = result_paths(images, output, ".png" if gives_pictures else ".npz") if output else {}
    refuse_overwriting(paths.values(), [*read, *images])
    if output:
        make_folder(output)
    for image in images:
        try:
            report = runner.run([(runner.engine.inputs[0].name, image)], paths.get(image))
        except UnreadableImageError as error:
            report, failures = {"error": str(error)}, failures + 1
            print(f"convolt: {error}", file=sys.stderr)
        if as_json:
            print(json.dumps({"source": str(image), **report}), flush=True)
        elif "error" not in report:
            print(f"\n{str(image).encode(errors='replace').decode()}:", end="")
            printing.outputs(report)
    if failures:
        raise Error(f"{failures} of {len(images)} images could not be read")


def _class(text: str) -> int | str:
    return int(text) if text.strip().isdecimal() else text.strip()


def _thresholds(text: str) -> Any:
    pairs = (part.rpartition("=") for part in text.split(","))
    by_class = [(_class(name) if name else None, float(value)) for name, _, value in pairs]
    if len(dict(by_class)) < len(by_class) or not all(0 <= value <= 1 for _, value in by_class):
        raise ValueError
    return dict(by_class) if "=" in text else by_class[0][1]


def _checked_threshold(text: str) -> str:
    try:
        _thresholds(text)
    except ValueError:
        raise typer.BadParameter(f"{text!r}; give a number from 0 to 1, or several as in 0.25,person=0.6") from None
    return text


@takes_model
def detect(
    model: Model,
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=_SOURCES)],
    output: Annotated[
        list[Path] | None,
        option("PATH", "Write results (.jsonl) or drawings (image, video or folder). Repeat it for both.", *OUTPUT),
    ] = None,
    names: Names = None,
    threshold: Annotated[str, option("T", _THRESHOLD, parser=_checked_threshold)] = "0.25",
    iou: Annotated[float, option("I", "Drop a box that overlaps a better one by more than this.", min=0, max=1)] = 0.45,
    classes: Annotated[str | None, option("A,B", "Find only these classes, by name or number.")] = None,
    agnostic: Annotated[bool, typer.Option("--agnostic", help="Let different classes suppress one another.")] = False,
    latest: Annotated[bool, typer.Option("--latest", help="Skip a live source's frames to keep up with it.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each image or frame.")] = False,
) -> None:
    """Find objects in images, videos, cameras and streams."""
    from convolt.plan.engine_file import is_engine_file
    from convolt.vision.detect_files import Survey, Tally
    from convolt.vision.detector import Detector
    from convolt.vision.names import read_names
    from convolt.vision.sources import is_video

    survey = Survey.plan(sources, output or [], [*model.files(), *filter(None, [names])], latest)
    class_names, limits = read_names(names) if names else None, _thresholds(threshold)
    chosen = None if classes is None else list(map(_class, classes.split(",")))
    if isinstance(limits, dict) and not is_engine_file(model.path):
        model = replace(model, class_thresholds=True)
    with model.open(usual_head="auto") as engine:
        detector = Detector(engine, class_names, limits, iou=iou, classes=chosen, agnostic=agnostic)
        with ExitStack() as stack:
            stack.enter_context(suppress(*survey.interruptions))
            counter, tally = stack.enter_context(printing.Counter("Detecting")), Tally()
            records = stack.enter_context(closing(survey.run(detector, tally, counter.expect)))
            printing.detections(counter.count(records), as_json, len(survey.sources) > 1)
    if tally.frames:
        printing.speed(tally.frames, tally.dropped, tally.seconds)
    if tally.errors and len(survey.sources) == 1:
        raise tally.errors[0]
    if tally.errors:
        kind = "sources" if any(map(is_video, survey.sources)) else "images"
        raise Error(f"{len(tally.errors)} of {len(survey.sources)} {kind} could not be read")
