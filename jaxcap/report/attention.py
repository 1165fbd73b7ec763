"""A sheet that shows where in a photograph each word looked."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw, ImageFont

from jaxcap.report.fonts import font_for

PANEL_SIDE = 224
"""The longer side of one word's picture, in pixels."""
NARROWEST_CELL = 120
GAP, MARGIN, LABEL_HEIGHT, FONT_SIZE = 12, 24, 34, 18
PAPER, INK = (250, 249, 246), (28, 35, 48)
SHADE, OUTLINE = (14, 18, 32), (255, 196, 61)


def draw_attention(
    image: Image.Image, words: Sequence[str], attention: Float[np.ndarray, "words rows columns"]
) -> Image.Image:
    """Draws the photograph, then one panel a word, lit where that word's attention is highest.

    Where weights sum to less than 1, as beside a sentinel, the panel is dimmer and its label gives the sum.
    """
    image = image.convert("RGB")
    small, large = _with_longer_side(image, PANEL_SIDE), _with_longer_side(image, 2 * PANEL_SIDE + GAP)
    if len(words) == 0:
        return large

    # The photograph takes the top left two by two cells of a grid, and the words flow round it.
    width, height = max(small.width, NARROWEST_CELL) + GAP, small.height + LABEL_HEIGHT + GAP
    columns = _count_columns(len(words), height / width)
    grid = itertools.product(range(len(words) + 2), range(columns))
    cells = [(row, column) for row, column in grid if row >= 2 or column >= 2][: len(words)]
    rows = max(2, cells[-1][0] + 1)
    sheet = Image.new("RGB", (columns * width - GAP + 2 * MARGIN, rows * height - GAP + 2 * MARGIN), PAPER)

    sheet.paste(large, (MARGIN + (2 * width - GAP - large.width) // 2, MARGIN + LABEL_HEIGHT))
    is_partial = bool((attention.sum((1, 2)) < 0.98).any())
    font_file = font_for(frozenset("".join(words)))
    for word, weights, (row, column) in zip(words, attention, cells, strict=True):
        left, top = MARGIN + column * width, MARGIN + row * height
        word = f"{word} ({weights.sum():.0%})" if is_partial else word
        sheet.paste(_label(word, font_file, width - GAP), (left, top))
        sheet.paste(_spotlight(small, weights), (left + (width - GAP - small.width) // 2, top + LABEL_HEIGHT))
    return sheet


def _count_columns(words: int, cell_height_by_width: float) -> int:
    """Enough columns for a sheet about as wide as a screen, and none that stay empty."""
    screen_shaped = round(math.sqrt((words + 4) * cell_height_by_width * 16 / 9))
    return min(max(screen_shaped, 4), 2 + math.ceil(words / 2))


def _with_longer_side(image: Image.Image, side: int) -> Image.Image:
    scale = side / max(image.size)
    size = max(1, round(image.width * scale)), max(1, round(image.height * scale))
    return image.resize(size, Image.Resampling.LANCZOS, reducing_gap=2.0)


def _spotlight(picture: Image.Image, weights: Float[np.ndarray, "rows columns"]) -> Image.Image:
    """Shades the picture in proportion to how far each cell's weight lies below the highest."""
    weights = np.nan_to_num(np.asarray(weights, np.float32))
    light = Image.fromarray(weights / max(weights.max(), np.float32(1e-12)))
    smooth = np.asarray(light.resize(picture.size, Image.Resampling.BICUBIC)).clip(0, 1)
    # The shade never turns opaque, so that the rest of the scene stays recognisable.
    mask = Image.fromarray((40 + 215 * smooth * min(weights.sum(), 1)).astype(np.uint8))
    lit = Image.composite(picture, Image.new("RGB", picture.size, SHADE), mask)
    lit.paste(OUTLINE, mask=_contour(smooth))  # Light alone would not show on a black dog.
    return lit


def _contour(light: Float[np.ndarray, "height width"]) -> Image.Image:
    """A mask of the thin line along which the light is at half its strength."""
    slope = np.hypot(*np.gradient(np.pad(light, 1, mode="edge")))[1:-1, 1:-1]
    pixels_away = np.abs(light - 0.5) / np.maximum(slope, 1e-6)
    return Image.fromarray((220 * (1.2 - pixels_away).clip(0, 1) * (slope > 1e-4)).astype(np.uint8))


def _label(word: str, font_file: str, width: int) -> Image.Image:
    """The word on a strip of paper, in smaller type if it is long."""
    word = " ".join(word.split())
    font = ImageFont.truetype(font_file, FONT_SIZE)
    if font.getlength(word) > width:
        font = font.font_variant(size=max(9, int(FONT_SIZE * width / font.getlength(word))))
    strip = Image.new("RGB", (width, LABEL_HEIGHT), PAPER)
    ImageDraw.Draw(strip).text((width / 2, LABEL_HEIGHT - 10), word, INK, font, anchor="ms")
    return strip
