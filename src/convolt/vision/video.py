"""Reading and writing video files, with PyAV."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from convolt.base import limits
from convolt.base.arrays import Array
from convolt.base.cuda_versions import install_command
from convolt.base.errors import Error, cause_of
from convolt.base.files import writing

# The container that is written for each suffix. All of them keep uneven timestamps.
CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
VIDEO_SUFFIXES = (*CONTAINERS, ".3gp", ".avi", ".flv", ".m2ts", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".wmv")
_USUAL_RATE = Fraction(25)


@dataclass(frozen=True)
class VideoFrame:
    pixels: Array  # RGB, and upright
    tick: int  # when it is shown, in the video's `time_base`
    ticks: int  # for how long, or 0
    is_sideways: bool  # as it is stored


class Video:
    def __init__(self, path: Path, container: Any) -> None:
        if not container.streams.video:
            raise Error(f"{path} has no video in it")
        self._path, self._container, self._stream = path, container, container.streams.video[0]
        if (decoder := self._stream.codec_context) is None:
            raise Error(f"{path} is in a codec that this FFmpeg cannot decode; convert it to H.264")
        limits.check_image(decoder.width, decoder.height, str(path))
        self._stream.thread_type = "AUTO"
        self.length: int | None = self._stream.frames or None
        self.time_base: Fraction = self._stream.time_base
        self.rate: Fraction = self._stream.average_rate or self._stream.guessed_rate or _USUAL_RATE
        self.pixel_aspect: Fraction = self._stream.sample_aspect_ratio or Fraction(1)

    def frames(self) -> Iterator[VideoFrame]:
        with _as_error(f"cannot read the video {self._path}"):
            for index, frame in enumerate(self._container.decode(self._stream)):
                limits.check_image(frame.width, frame.height, f"frame {index} of {self._path}")  # the size may change
                turns = round(frame.rotation / 90)
                tick = round(index / self.rate / self.time_base) if frame.pts is None else frame.pts
                pixels = np.rot90(frame.to_ndarray(format="rgb24"), turns)
                yield VideoFrame(pixels, tick, frame.duration, is_sideways=turns % 2 == 1)


@contextmanager
def reading_video(path: Path) -> Iterator[Video]:
    """From an open file, as FFmpeg would take some names for addresses."""
    av = _av()
    with _as_error(f"cannot read the video {path}"):
        file = path.open("rb")
    with file:
        with _as_error(f"cannot read the video {path}"):
            if not file.peek(1):
                raise Error(f"cannot read the video {path}: the file is empty")
            container = av.open(file, "r", container_options={"protocol_whitelist": "file"})
        with container:
            yield Video(path, container)


@contextmanager
def writing_video(path: Path, like: Video) -> Iterator[Callable[[Image.Image, VideoFrame], None]]:
    """Yields a function that adds a picture, to be shown when that frame of `like` is."""
    av, kind = _av(), CONTAINERS[path.suffix.lower()]
    with writing(path) as file, _as_error(f"cannot write {path}"), av.open(file, "w", kind) as container:
        stream = container.add_stream(container.default_video_codec, like.rate)
        stream.time_base = stream.codec_context.time_base = like.time_base

        def add(picture: Image.Image, original: VideoFrame) -> None:
            if not stream.codec_context.is_open:
                stream.width, stream.height = (side + side % 2 for side in picture.size)  # as 4:2:0 needs
                stream.pix_fmt = "yuv420p"
                stream.codec_context.sample_aspect_ratio = like.pixel_aspect ** (-1 if original.is_sideways else 1)
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.duration, frame.time_base = original.tick, original.ticks, like.time_base
            container.mux(stream.encode(frame))

        yield add
        if stream.codec_context.is_open:
            container.mux(stream.encode())


def _av() -> Any:
    try:
        import av
    except ImportError:
        raise Error(f"video needs PyAV; run: {install_command('video')}") from None
    return av


@contextmanager
def _as_error(what: str) -> Iterator[None]:
    try:
        with limits.within_host_memory():
            yield
    except (_av().FFmpegError, OSError) as error:
        raise Error(f"{what}: {cause_of(error)}") from error
