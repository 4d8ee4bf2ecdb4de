"""Boxes and class maps as pictures."""

import colorsys
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from convolt.base.arrays import Array

if TYPE_CHECKING:
    from convolt.vision.detector import Detections

_GOLDEN_RATIO = 0.618  # as a step of hue, it keeps any few classes far apart


def colour_of(number: int) -> tuple[int, ...]:
    return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(number * _GOLDEN_RATIO % 1, 0.7, 1))


def draw_boxes(frame: Array, found: "Detections") -> Image.Image:
    """The best box is drawn last, and all labels lie over all boxes."""
    picture = Image.fromarray(np.ascontiguousarray(frame))
    pen, thickness = ImageDraw.Draw(picture), max(1, round(max(picture.size) / 400))
    font = _font(max(11, 7 * thickness))
    rows = zip(found.boxes.tolist(), found.classes.tolist(), found.labels, found.scores.tolist(), strict=True)
    boxes = [row for row in rows if row[0][0] <= row[0][2] and row[0][1] <= row[0][3]][::-1]
    for corners, number, _, _ in boxes:
        pen.rectangle(corners, outline=colour_of(number), width=thickness)
    for (x, y, _, _), number, label, score in boxes:
        text = f"{label} {score:.2f}"
        _, _, width, height = (side + 2 * thickness for side in font.getbbox(text + "g"))
        x, y = max(0, min(x, picture.width - width)), max(0, y - height)
        pen.rectangle((x, y, x + width, y + height), fill=colour_of(number))
        pen.text((x + thickness, y + thickness), text, "black", font)
    return picture


def draw_class_map(classes: Array) -> Image.Image:
    """Each pixel keeps its class number, and a palette gives the colours. Class 0 is black."""
    picture = Image.fromarray(np.ascontiguousarray(classes, np.uint8))
    picture.putpalette([0, 0, 0, *(level for number in range(1, 256) for level in colour_of(number))])
    return picture


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
