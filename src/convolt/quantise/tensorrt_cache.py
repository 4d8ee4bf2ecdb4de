"""TensorRT's calibration cache: a header, then `tensor: scale` lines, the scale as a big-endian float32 in hex."""

import json
import math
import re
import struct
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from convolt.base.errors import Error, cause_of
from convolt.base.notices import say_once
from convolt.quantise.statistics import Channels
from convolt.quantise.survey import Survey

_HEADER = re.compile(rb"TRT-\w+-\w*Calibration\d?\s")
_LINE = re.compile(r"(.+): ([0-9a-fA-F]{1,8})")
_MADE_BY_TENSORRT = re.compile(r"\(Unnamed |ONNXTRT_|.*_output$")
_LEVELS = 127
_MOST_FOREIGN, _MOST_MISSING = 0.1, 0.5  # shares of the cache's tensors, and of those that are needed


def is_cache(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return bool(_HEADER.match(file.read(64)))
    except OSError:
        return False


def cached_channels(path: Path, survey: Survey, needed: Collection[str], is_cut: bool) -> dict[str, Channels]:
    """A cache has one range for a tensor, and no sign or mean. A model that `is_cut` lacks some of its tensors."""
    tensors = _tensors_of_blobs(survey)
    ranges = {tensors.get(name, name): each for name, each in _read_ranges(path).items()}
    foreign = [name for name in ranges if not (is_cut or name in survey.names or _MADE_BY_TENSORRT.match(name))]
    missing = sorted(name for name in needed if name not in ranges)
    if len(foreign) > _MOST_FOREIGN * len(ranges):
        raise _of_another_model(path, f"this one lacks {len(foreign)} of its {len(ranges)} tensors", foreign[0])
    if len(missing) > _MOST_MISSING * len(needed):
        raise _of_another_model(path, f"it lacks {len(missing)} of the {len(needed)} tensors to quantise", missing[0])
    for name in sorted(x for x in ranges.keys() & needed if not 0 <= ranges[x] < math.inf)[:1]:
        raise Error(f"the calibration cache {path} gives tensor {name!r} the range {ranges[name]}; calibrate it again")
    if missing:
        say_once(f"{path} has no range for {len(missing)} tensor(s), such as {missing[0]!r}, so those stay in float16")
    channels = {}
    for name in ranges.keys() & needed:
        highest = np.full(survey.shape(name)[survey.axis(name)], ranges[name], np.float32)
        zeros = np.zeros_like(highest)
        channels[name] = Channels(zeros if survey.is_never_negative(name) else -highest, highest, zeros)
    return channels


def _tensors_of_blobs(survey: Survey) -> dict[str, str]:
    """TensorRT gives a Caffe blob's name to the result of the last layer that writes it."""
    try:
        listed = json.loads(next((x.value for x in survey.model.metadata_props if x.key == "caffe.blobs"), "{}"))
        return {blob: tensor for blob, tensor in listed.items() if tensor in survey.names}
    except (ValueError, AttributeError, TypeError, RecursionError):
        raise Error("the model's metadata 'caffe.blobs' is damaged; give the .prototxt itself") from None


def _of_another_model(path: Path, finding: str, example: str) -> Error:
    return Error(
        f"the calibration cache {path} is for another model: {finding}, such as {example!r}; give the file that "
        "TensorRT calibrated, or samples"
    )


def _read_ranges(path: Path) -> Mapping[str, float]:
    try:
        _, *lines = path.read_text("utf-8").rstrip("\0").splitlines()
    except (OSError, UnicodeError) as error:
        raise Error(f"cannot read the calibration cache {path}: {cause_of(error)}") from error
    ranges = {}
    for number, line in enumerate(lines, 2):
        if found := _LINE.fullmatch(line.strip()):
            ranges[found[1]] = _LEVELS * struct.unpack(">f", bytes.fromhex(found[2].zfill(8)))[0]
        elif line.strip():
            raise Error(f"line {number} of the calibration cache {path} is not a tensor and its scale: {line[:80]!r}")
    return ranges
