"""A grid that shows which source token each token of a translation looked at."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw, ImageFont, ImageOps

from jaxcap.report.attention import INK, MARGIN, PAPER
from jaxcap.report.fonts import font_for

CELL, FONT_SIZE, GAP, LONGEST_LABEL = 22, 14, 8, 24
EMPTY, FULL = (236, 239, 245), (31, 79, 168)


def draw_alignment(
    source: Sequence[str], output: Sequence[str], attention: Float[np.ndarray, "output source"]
) -> Image.Image:
    """The source runs along the top and the output down the side. A darker cell has more attention."""
    font = ImageFont.truetype(font_for(frozenset("".join([*source, *output]))), FONT_SIZE)
    top = _labels(source, font, "l").rotate(90, expand=True)
    side = _labels(output, font, "r")
    sheet = Image.new(
        "RGB", (side.width + top.width + 2 * MARGIN, top.height + side.height + 2 * MARGIN), PAPER
    )
    sheet.paste(top, (MARGIN + side.width, MARGIN))
    sheet.paste(side, (MARGIN, MARGIN + top.height))
    if attention.size:
        shades = Image.fromarray((255 * np.nan_to_num(attention).clip(0, 1)).astype(np.uint8))
        grid = ImageOps.colorize(shades, EMPTY, FULL).resize(
            (top.width, side.height), Image.Resampling.NEAREST
        )
        edges = np.logical_or.outer(np.arange(grid.height) % CELL == 0, np.arange(grid.width) % CELL == 0)
        grid.paste(PAPER, mask=Image.fromarray(edges))
        sheet.paste(grid, (MARGIN + side.width, MARGIN + top.height))
    return sheet


def _labels(tokens: Sequence[str], font: ImageFont.FreeTypeFont, side: str) -> Image.Image:
    """One token a row, set against the left or the right `side`."""
    tokens = [token if len(token) <= LONGEST_LABEL else f"{token[:LONGEST_LABEL]}…" for token in tokens]
    width = int(max(map(font.getlength, tokens), default=0)) + 2 * GAP
    column = Image.new("RGB", (width, CELL * len(tokens)), PAPER)
    pen = ImageDraw.Draw(column)
    for row, token in enumerate(tokens):
        pen.text(
            (GAP if side == "l" else width - GAP, CELL * (row + 0.5)), token, INK, font, anchor=f"{side}m"
        )
    return column
