import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from PIL import Image

from jaxcap.report import attention, fonts
from jaxcap.report.attention import draw_attention

RED = (255, 0, 0)


def red_mask(sheet):
    pixels = np.asarray(sheet).astype(int)
    return (pixels[..., 0] > 225) & (pixels[..., 1] < 30)


@pytest.mark.parametrize(
    ("size", "count"), [((640, 480), 0), ((3, 2000), 50), ((2000, 1), 50), ((1, 1), 50), ((4000, 3000), 1)]
)
def test_any_photograph_and_caption_give_a_sheet_of_modest_size(size, count):
    weights = np.random.default_rng(0).random((count, 7, 7))
    sheet = draw_attention(Image.new("RGB", size, RED), ["word"] * count, weights)
    assert sheet.mode == "RGB"
    assert max(sheet.size) < 3000
    assert red_mask(sheet).any()


def test_the_photograph_keeps_its_shape():
    sheet = draw_attention(Image.new("RGB", (900, 300), RED), ["a"], np.zeros((1, 2, 2)))
    rows, columns = np.nonzero(red_mask(sheet))
    assert np.ptp(columns) / np.ptp(rows) == pytest.approx(3, rel=0.02)


@pytest.mark.parametrize("cell", [(0, 0), (0, 4), (2, 1)])
def test_the_light_falls_on_the_attended_cell(cell):
    weights = np.zeros((3, 5))
    weights[cell] = 0.3
    panel = np.asarray(attention._spotlight(Image.new("RGB", (200, 60), "white"), weights))
    by_cell = panel.reshape(3, 20, 5, 40, 3).mean(axis=(1, 3, 4))
    assert np.unravel_index(by_cell.argmax(), (3, 5)) == cell


@pytest.mark.parametrize("level", [0, 40, 128, 255])
def test_attention_is_a_colour_that_no_grey_scan_has(level):
    panel = np.asarray(
        attention._spotlight(Image.new("RGB", (90, 90), (level,) * 3), np.diag([0, 1, 0]))
    ).astype(int)
    assert panel[45, 45, 0] - panel[45, 45, 2] > 60 and panel[2, 2, 2] - panel[2, 2, 0] > 40


def test_attention_shows_on_a_black_photograph():
    panel = attention._spotlight(Image.new("RGB", (90, 90)), np.diag([0, 1, 0]))
    rows, columns = np.nonzero(np.asarray(panel)[..., 0] > 128)
    assert (rows.mean(), columns.mean()) == pytest.approx((44.5, 44.5), abs=1)


@pytest.mark.parametrize("count", [1, 2, 3, 7, 20])
def test_every_word_has_a_whole_panel_of_its_own(count):
    photograph = Image.new("RGB", (224, 224), RED)
    lit, dark = (draw_attention(photograph, ["a"] * count, np.full((count, 2, 2), x)) for x in (1, 0))
    amber = np.asarray(attention._spotlight(photograph, np.ones((2, 2))))[0, 0]
    assert [(np.asarray(sheet) == amber).all(-1).sum() for sheet in (lit, dark)] == [count * 224 * 224, 0]


def test_odd_words_and_weights_are_drawn():
    words = ["$x^$", "", "two\nlines", "long" * 40, "犬"]
    sheet = draw_attention(Image.new("L", (64, 64)), words, np.full((5, 2, 2), np.nan))
    assert sheet.width > 2 * attention.PANEL_SIDE


def test_an_installed_font_is_used_for_characters_that_the_default_lacks(tmp_path, monkeypatch):
    builder = FontBuilder(1000)
    builder.setupGlyphOrder([".notdef", "cat"])
    builder.setupCharacterMap({ord("猫"): "cat"})
    builder.setupGlyf({name: TTGlyphPen(None).glyph() for name in (".notdef", "cat")})
    builder.setupHorizontalMetrics(dict.fromkeys((".notdef", "cat"), (1000, 0)))
    builder.setupHorizontalHeader()
    builder.setupNameTable({"familyName": "Cat", "styleName": "Regular"})
    builder.setupPost()
    builder.save(tmp_path / "cat.ttf")
    (tmp_path / "damaged.ttf").write_text("not a font")
    files = [str(tmp_path / "damaged.ttf"), str(tmp_path / "cat.ttf")]
    monkeypatch.setattr(fonts, "_installed_fonts", lambda: files)
    choose = fonts.font_for.__wrapped__
    assert choose("猫") == files[1]
    assert choose("cat").endswith("DejaVuSans.ttf")


@pytest.mark.parametrize(
    ("words", "script", "font"),
    [
        (["बिल्ली", "सोती"], "Devanagari", "Noto Sans Devanagari"),
        (["猫", "が", "cat"], "Han", "Noto Sans CJK"),
    ],
)
def test_one_warning_names_the_font_that_is_missing(words, script, font, monkeypatch, logs):
    monkeypatch.setattr(fonts, "_installed_fonts", list)
    monkeypatch.setattr(fonts, "_reported", set())
    monkeypatch.setattr(attention, "font_for", fonts.font_for.__wrapped__)
    attention.draw_attention(Image.new("RGB", (8, 8)), words, np.full((len(words), 2, 2), 0.25))
    assert logs.text.count("Install") == 1
    assert f"the {script} script" in logs.text and f"Install {font}." in logs.text
