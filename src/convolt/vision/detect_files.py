"""`convolt detect`: image files, folders and videos, to records and drawn copies."""

import json
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from convolt.base.errors import Error
from convolt.base.files import writing
from convolt.vision.destinations import refuse_overwriting
from convolt.vision.detector import Detections, Detector
from convolt.vision.drawing import draw_boxes
from convolt.vision.images import is_image_name, read_frame, save_picture
from convolt.vision.streams import DECODED_AHEAD, ahead, prefetched
from convolt.vision.video import CONTAINERS, VIDEO_SUFFIXES, reading_video, writing_video

Record = dict[str, Any]  # of one image or frame: what was found, or its "error"


@dataclass(frozen=True)
class Work:
    files: list[Path]
    drawn: dict[Path, Path]  # where the picture of a file goes
    lines: Path | None  # where the records go

    @staticmethod
    def plan(source: Path, outputs: Sequence[Path], other_inputs: Sequence[Path]) -> "Work":
        """All that can be refused before a model is built."""
        files = _files_in(source)
        lines = [path for path in outputs if path.suffix.lower() == ".jsonl"]
        pictures = [path for path in outputs if path not in lines]
        if len(lines) > 1 or len(pictures) > 1:
            raise Error("give -o at most twice: once with a .jsonl file, and once for the drawn result")
        drawn = {file: _drawn_path(file, source, pictures[0]) for file in files} if pictures else {}
        refuse_overwriting([*drawn.values(), *lines], [*files, *other_inputs])
        return Work(files, drawn, lines[0] if lines else None)

    def run(self, detector: Detector, expect: Callable[[int | None], None]) -> Generator[Record, None, None]:
        """`expect` is told how many records there will be, where that is known."""
        is_video = _is_video(self.files[0])
        with _recording(self.lines) as write:
            for record in self._video(detector, expect) if is_video else self._images(detector, expect):
                write(record)
                yield record

    def _images(self, detector: Detector, expect: Callable[[int | None], None]) -> Iterator[Record]:
        expect(len(self.files))
        per_pass = detector._per_pass
        with closing(ahead(read_frame, self.files, max(DECODED_AHEAD, per_pass))) as decoded:
            while batch := list(islice(decoded, per_pass)):
                failures = {file: error for file, read in batch if isinstance(error := read.exception(), Error)}
                results = iter(detector([read.result() for file, read in batch if file not in failures]))
                for file, _ in batch:
                    if file in failures:
                        yield {"source": str(file), "error": str(failures[file])}
                    else:
                        yield self._finish_image(file, next(results))

    def _finish_image(self, file: Path, found: Detections) -> Record:
        if destination := self.drawn.get(file):
            _make_folder(destination.parent)
            save_picture(draw_boxes(found.image, found), destination)
        return {"source": str(file), **describe_detections(found)}

    def _video(self, detector: Detector, expect: Callable[[int | None], None]) -> Iterator[Record]:
        (file,), index = self.files, 0
        with ExitStack() as stack:
            video = stack.enter_context(reading_video(file))
            expect(video.length)
            if destination := self.drawn.get(file):
                _make_folder(destination.parent)
                add = stack.enter_context(writing_video(destination, video))
            frames = stack.enter_context(closing(prefetched(video.frames(), DECODED_AHEAD)))
            while batch := list(islice(frames, detector._per_pass)):
                for frame, found in zip(batch, detector([frame.pixels for frame in batch]), strict=True):
                    if destination:
                        add(draw_boxes(frame.pixels, found), frame)
                    time = round(float(frame.tick * video.time_base), 6)
                    yield {"source": str(file), "frame": index, "time": time, **describe_detections(found)}
                    index += 1
            if not index:
                raise Error(f"the video {file} has no frames")


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _files_in(source: Path) -> list[Path]:
    try:
        if not source.is_dir():
            source.stat()
            return [source]
        found = sorted(
            x for x in source.iterdir() if is_image_name(x) and not x.name.startswith(".") and not x.is_dir()
        )
    except OSError as error:
        raise Error(f"cannot read {source}: {error.strerror}") from error
    if not found:
        raise Error(f"there are no images in {source}")
    return found


def _drawn_path(file: Path, source: Path, output: Path) -> Path:
    if not output.suffix or os.path.isdir(output):  # noqa: PTH112 (Path.is_dir raises in a private folder)
        cannot_be_written = _is_video(file) and file.suffix.lower() not in CONTAINERS
        return output / (f"{file.stem}.mp4" if cannot_be_written else file.name)
    if source.is_dir():
        raise Error(f"the drawn images of a folder go into a folder, not into {output}; if that is one, make it")
    if not (output.suffix.lower() in CONTAINERS if _is_video(file) else is_image_name(output)):
        usual = f"a video ({', '.join(CONTAINERS)})" if _is_video(file) else "an image, such as .jpg"
        raise Error(f"cannot write {output}; name {usual}, a folder, or a .jsonl file")
    return output


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the folder {folder}: {error.strerror}") from error


@contextmanager
def _recording(path: Path | None) -> Iterator[Callable[[Record], object]]:
    if path is None:
        yield lambda record: None
        return
    _make_folder(path.parent)
    with writing(path) as file:
        yield lambda record: file.write(f"{json.dumps(record)}\n".encode())


def describe_detections(found: Detections) -> Record:
    rows = zip(found.boxes.tolist(), found.scores.tolist(), found.classes.tolist(), found.labels, strict=True)
    boxes = [
        {"box": [round(x, 2) for x in corners], "score": round(score, 5), "class": number, "label": label}
        for corners, score, number, label in rows
    ]
    height, width = found.image.shape[:2]
    return {"width": width, "height": height, "truncated": found.truncated, "detections": boxes}
