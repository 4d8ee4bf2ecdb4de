"""From images to the objects in them."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from convolt.base.errors import Error
from convolt.base.limits import within_host_memory
from convolt.engine import opening
from convolt.engine.engine import Engine, core_of, load
from convolt.engine.frames.frames import BlueFirst
from convolt.engine.frames.images import as_frame, read_frame
from convolt.engine.interop import is_on_gpu
from convolt.plan.engine_file import is_engine_file
from convolt.vision.detections import Detections
from convolt.vision.names import read_names
from convolt.vision.ports import DetectorPorts, Threshold, check_settings
from convolt.vision.sources import video_named
from convolt.vision.streams import DECODED_AHEAD, Arrival, ahead, merged
from convolt.vision.video import Live, reading_video

Stream = Iterable[Any] | os.PathLike[str] | int


class Detector:
    """Finds objects in images. `threshold`, `iou`, `classes` and `agnostic` may be set at any time.

    Args:
        model: What `convolt.compile` takes, or an engine that was built with a `head`, or its file.
        names: The class names, or a file of them (one a line, JSON or YAML). Default: those in the model's metadata.
        threshold: A box must score above this. A dict has one for each class, and under None one for the others.
        iou: A box is dropped if it overlaps a better one by more than this.
        classes: The only classes to find, by name or number.
        agnostic: Whether boxes of different classes suppress one another too.
        bgr: Whether arrays have blue first, as OpenCV's do.
        options: For `convolt.compile`, such as `head`, `max_detections`, `max_batch` and `device`.
    """

    __module__ = "convolt"

    def __init__(
        self,
        model: Any,
        names: str | os.PathLike[str] | Sequence[str] | None = None,
        threshold: Threshold = 0.25,
        *,
        iou: float = 0.45,
        classes: Iterable[int | str] | None = None,
        agnostic: bool = False,
        bgr: bool = False,
        **options: Any,
    ) -> None:
        self.threshold, self.iou, self.agnostic, self._bgr = threshold, iou, agnostic, bgr
        check_settings(threshold, iou)
        given = read_names(Path(names)) if isinstance(names, str | os.PathLike) else names
        self.engine, self._owns_engine = _open(model, options, threshold), not isinstance(model, Engine)
        self._per_pass = self.engine.inputs[0].shape[0] or 1
        self._ports = DetectorPorts(self.engine, given)
        self._ports.inputs(threshold)
        self.classes = classes

    @property
    def names(self) -> list[str]:
        return self._ports.names

    @names.setter
    def names(self, names: list[str]) -> None:
        self._ports.names = names

    @property
    def classes(self) -> list[int] | None:
        return None if self._wanted.all() else self._wanted.nonzero()[0].tolist()

    @classes.setter
    def classes(self, chosen: Iterable[int | str] | None) -> None:
        self._wanted = self._ports.wanted(chosen)

    def __call__(self, images: Any) -> Any:
        """`Detections` for a path, a Pillow image or an array; a list of them for a list or a 4-D array."""
        if isinstance(images, list | tuple):
            return list(self._in_batches(images))
        if len(getattr(images, "shape", ())) == 4:
            pixels = BlueFirst(images) if self._bgr else images
            return self._detect(pixels, list(images) if hasattr(images, "__iter__") else None)
        return self._detect([self._frame(images)], [images])[0]

    def stream(self, source: Stream, *, latest: bool = False) -> Iterator[Detections]:
        """`Detections` for each image in turn. Files are decoded ahead; other images are taken as they are needed.

        A source is an iterable of images, a video file, a camera's number or a stream's URL. With `latest`, it is read
        on a thread, and all but its newest frame are dropped.
        """
        images = self._images(source)
        return (found for _, found in self._merged({0: images}, True)) if latest else self._each(images)

    def streams(
        self, sources: Sequence[Stream] | Mapping[Any, Stream], *, latest: bool = False
    ) -> Iterator[tuple[Any, Detections]]:
        """The index or key of a source, with the `Detections` of its next image. Images that are ready share a batch.

        Each source is read on a thread, so one that stalls, ends or fails holds up no other. A failure is logged at
        once, and raised when all have ended. With `latest`, all but each source's newest frame are dropped.
        """
        if not isinstance(sources, list | tuple | Mapping):
            raise Error(f"streams takes a list or a dict of sources, not a {type(sources).__name__}")
        by_key = dict(sources) if isinstance(sources, Mapping) else dict(enumerate(sources))
        return self._merged({key: self._images(source) for key, source in by_key.items()}, latest)

    def close(self) -> None:
        """Free the engine, unless it was the caller's."""
        if self._owns_engine:
            self.engine.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _images(self, source: Stream) -> Iterable[Any]:
        if isinstance(source, str | os.PathLike | int) and (video := video_named(source)):
            return self._video_frames(video)
        if not isinstance(source, Iterable) or _is_path(source):
            raise Error(
                f"stream takes an iterable of images, a video, a camera or a URL, and this {type(source).__name__} is "
                "none of them; for one image, call the detector"
            )
        if getattr(source, "shape", ())[2:] in ((1,), (3,), (4,)):  # its rows would pass for images
            raise Error("stream takes an iterable of images, but this array is one image; call the detector")
        return source

    def _video_frames(self, source: Path | Live) -> Iterator[Any]:
        with reading_video(source) as video:
            for frame in video.frames():
                yield frame.pixels[..., ::-1] if self._bgr else frame.pixels

    def _each(self, source: Iterable[Any]) -> Iterator[Detections]:
        for are_files, images in groupby(source, _is_path):
            if are_files:
                yield from self._in_batches(images)
            else:
                yield from (self._detect([self._frame(image)], [image])[0] for image in images)

    def _merged(self, sources: Mapping[Any, Iterable[Any]], latest: bool) -> Iterator[tuple[Any, Detections]]:
        keys, errors = list(sources), []
        with closing(merged(list(map(iter, sources.values())), self._per_pass, self._held, latest)) as batches:
            for batch in batches:
                for arrival, outcome in zip(batch, self._outcomes(batch), strict=True):
                    key = keys[arrival.source]
                    if isinstance(outcome, Detections):
                        yield key, replace(outcome, dropped=arrival.dropped)
                    elif len(keys) == 1:
                        raise outcome
                    else:
                        logging.getLogger("convolt").warning("convolt: source %r failed: %s", key, outcome)
                        errors.append(outcome)
        if errors:
            raise errors[0]

    @within_host_memory()
    def _held(self, image: Any) -> tuple[Any, Any]:
        """An image that outlasts its source's next, and its frame."""
        image = image.copy() if isinstance(image, np.ndarray) else image
        return image, self._frame(image)

    def _outcomes(self, batch: Sequence[Arrival]) -> Sequence[Detections | BaseException]:
        """If they fail together they run one by one, so that a bad frame fails alone."""
        failure = next((arrival.error for arrival in batch if arrival.error), None)
        if failure is None:
            images, frames = zip(*(arrival.item for arrival in batch), strict=True)
            try:
                return self._detect(frames, images)
            except Error as error:
                failure = error
        return [failure] if len(batch) == 1 else [x for arrival in batch for x in self._outcomes([arrival])]

    def _in_batches(self, images: Iterable[Any]) -> Iterator[Detections]:
        pairs = self._decoded(images)
        while batch := list(islice(pairs, self._per_pass)):
            yield from self._detect([frame for _, frame in batch], [image for image, _ in batch])

    def _decoded(self, images: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
        for are_files, run in groupby(images, _is_path):
            if are_files:
                reads = ahead(self._frame, run, max(DECODED_AHEAD, self._per_pass))
                yield from ((file, read.result()) for file, read in reads)
            else:
                yield from ((image, self._frame(image)) for image in run)

    def _frame(self, image: Any) -> Any:
        if _is_path(image):
            return read_frame(Path(image))
        if isinstance(image, Image.Image):
            return as_frame(image)
        if not (hasattr(image, "shape") or is_on_gpu(image)):
            raise Error(f"an image is a path, a Pillow image or an array, not a {type(image).__name__}")
        if len(getattr(image, "shape", ())) == 2 and hasattr(image, "__getitem__"):
            return image[..., None]
        return BlueFirst(image) if self._bgr else image

    def _detect(self, frames: Any, images: Sequence[Any] | None) -> list[Detections]:
        others = self._ports.inputs(self.threshold, self.iou, self.agnostic, self._wanted)
        return self._ports.found(self.engine(frames, *others), images, self._bgr)


def _is_path(image: Any) -> bool:
    return isinstance(image, str | os.PathLike)


def _open(model: Any, options: dict[str, Any], threshold: Threshold) -> Engine:
    if isinstance(model, Engine):
        engine, unused = model, list(options)
    elif _is_path(model) and is_engine_file(model):
        engine, unused = load(model, options.get("device", "auto")), [x for x in options if x != "device"]
    else:
        options = {"class_thresholds": isinstance(threshold, Mapping), **options}
        return opening.compile(model, **{**options, "head": _detecting(options.get("head") or "auto")})
    if unused:
        raise Error(f"the engine is built already, so {unused[0]} cannot apply; give it when you build the engine")
    if not core_of(engine).network.options.finds_boxes:
        raise Error("the engine was built without a detection head; build it with head='auto', or --head auto")
    return engine


def _detecting(head: str) -> str:
    if head == "class_map":
        raise Error("a class map has no boxes; use convolt.compile for it")
    return head
