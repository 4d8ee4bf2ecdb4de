"""Boxes and class maps as pictures."""

import colorsys
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from convolt.base.arrays import Array

if TYPE_CHECKING:
    from convolt.vision.detector import Detections

_LABEL_TRIES = 4
_GOLDEN_RATIO = 0.618  # as a step of hue, it keeps any few classes far apart


def colour_of(number: int) -> tuple[int, ...]:
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, 0.7, 1))


def draw_boxes(frame: Array, found: "Detections") -> Image.Image:
    """Better boxes lie on top. A label that would cover a better one moves down, or is left out."""
    picture = Image.fromarray(np.ascontiguousarray(frame))
    pen, thickness = ImageDraw.Draw(picture), max(1, round(max(picture.size) / 400))
    font, labelled = _font(max(11, 7 * thickness)), np.zeros(frame.shape[:2], bool)
    rows = zip(found.boxes.tolist(), found.classes.tolist(), found.labels, found.scores.tolist(), strict=True)
    boxes = [row for row in rows if row[0][0] <= row[0][2] and row[0][1] <= row[0][3]]
    for corners, number, _, _ in reversed(boxes):
        pen.rectangle(corners, outline=colour_of(number), width=thickness)
    for (left, top, _, _), number, label, score in boxes:
        text = f"{label} {score:.2f}"
        width, height = (int(side) + 2 * thickness for side in (font.getlength(text), font.getbbox("Ag")[3]))
        x = max(0, min(int(left), picture.width - width))
        y = _claim_row(labelled[:, x : x + width], max(0, int(top) - height), height)
        if y is not None:
            pen.rectangle((x, y, x + width - 1, y + height - 1), fill=colour_of(number))
            pen.text((x + thickness, y + thickness), text, "black", font)
    return picture


def _claim_row(taken: Array, wanted: int, height: int) -> int | None:
    for y in range(wanted, wanted + _LABEL_TRIES * height, height):
        if not taken[y : y + height].any():
            taken[y : y + height] = True
            return y
    return None


def draw_class_map(classes: Array) -> Image.Image:
    """Each pixel keeps its class number, and a palette gives the colours. Class 0 is black."""
    picture = Image.fromarray(np.ascontiguousarray(classes, np.uint8))
    picture.putpalette([0, 0, 0, *(level for number in range(1, 256) for level in colour_of(number))])
    return picture


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
