"""Draws a contact sheet."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from raydali.batch import HostArray
from raydali.printable import plain

_GAP, _LINE, _FONT_SIZE = 8, 16, 12
_PAPER, _INK, _FAINT_INK = (24, 24, 27), (244, 244, 245), (161, 161, 170)
# Okabe and Ito's colours, which stay apart under colour blindness.
_BOX_COLOURS = ("#e69f00", "#56b4e9", "#009e73", "#f0e442", "#d55e00", "#cc79a7")


class Box(NamedTuple):
    """A labelled box: its left, top, right and bottom, as fractions of its picture."""

    ltrb: Sequence[float]
    label: str


class Cell(NamedTuple):
    """One sample.

    Attributes:
        images: Its pictures, as uint8 RGB, to be shown side by side.
        label: The caption's first line.
        name: Its second line.
        boxes: Those of the first picture.
    """

    images: Sequence[HostArray]
    label: str
    name: str
    boxes: Sequence[Box]


def draw_sheet(cells: Sequence[Cell], side: int) -> Image.Image:
    """Lays the cells out in a grid, with each picture fitted to a square of `side` pixels."""
    pictures = max(len(cell.images) for cell in cells)
    width, height = pictures * side + _GAP, side + 2 * _LINE + _GAP
    columns = min(math.ceil(math.sqrt(len(cells) * 1.5 / pictures)), len(cells))
    size = columns * width + _GAP, math.ceil(len(cells) / columns) * height + _GAP
    sheet, pen = Image.new("RGB", size, _PAPER), _Pen()
    draw = ImageDraw.Draw(sheet)
    box_labels = sorted({label for cell in cells for _, label in cell.boxes})
    colours = {label: _BOX_COLOURS[number % len(_BOX_COLOURS)] for number, label in enumerate(box_labels)}
    for number, cell in enumerate(cells):
        left, top = _GAP + number % columns * width, _GAP + number // columns * height
        for place, pixels in enumerate(cell.images):
            picture = _fitted(pixels, side)
            _draw_boxes(picture, cell.boxes if place == 0 else (), colours, pen)
            sheet.paste(picture, (left + place * side, top + side - picture.height))
        lines = (
            (pen.fit(cell.label, width - _GAP), _INK),
            (pen.fit(cell.name, width - _GAP, tail=True), _FAINT_INK),
        )
        for line, (text, colour) in enumerate(line for line in lines if line[0]):
            draw.text((left, top + side + 2 + line * _LINE), text, colour, pen.font)
    return sheet


class _Pen:
    """The system's DejaVu, which has most alphabets, or else Pillow's own font with escapes beyond ASCII."""

    def __init__(self) -> None:
        self.font: ImageFont.FreeTypeFont | ImageFont.ImageFont
        try:
            self.font, self._encoding = ImageFont.truetype("DejaVuSans.ttf", _FONT_SIZE), "utf-8"
        except OSError:
            self.font, self._encoding = ImageFont.load_default(_FONT_SIZE), "ascii"

    def fit(self, text: str, width: int, tail: bool = False) -> str:
        """As much of the text's start, or of its tail, as fits."""
        text = shown = plain(text).encode(self._encoding, "backslashreplace").decode()
        for kept in range(min(len(text), width), -1, -1):
            if kept < len(text):
                shown = f"...{text[len(text) - kept :]}" if tail else f"{text[:kept]}..."
            if self.font.getlength(shown) <= width:
                break
        return shown


def _fitted(pixels: HostArray, side: int) -> Image.Image:
    if not pixels.size:
        return Image.new("RGB", (1, 1), _PAPER)
    scale = side / max(pixels.shape[:2])
    size = max(round(pixels.shape[1] * scale), 1), max(round(pixels.shape[0] * scale), 1)
    # Small images keep their pixels' edges, so that nothing looks smoother than the model sees it.
    kind = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS
    return Image.fromarray(pixels).resize(size, kind)


def _draw_boxes(picture: Image.Image, boxes: Sequence[Box], colours: dict[str, str], pen: _Pen) -> None:
    """Each label is written once, since a crowd's labels would hide it. Colour tells the rest."""
    limits, draw = np.tile(picture.size, 2), ImageDraw.Draw(picture)
    corners = {}
    for ltrb, label in boxes:
        rectangle = (np.array(ltrb) * limits).clip(0, limits - 1).round().astype(int).tolist()
        draw.rectangle(rectangle, outline=colours[label], width=2)
        corners[label] = rectangle[:2]
    for label, (left, top) in corners.items():
        if text := pen.fit(label, picture.width - 4):
            width = pen.font.getlength(text) + 4
            left, top = min(left, picture.width - width), max(top - _LINE + 2, 0)
            draw.rectangle((left, top, left + width, top + _LINE - 2), fill=colours[label])
            draw.text((left + 2, top), text, "black", pen.font)
