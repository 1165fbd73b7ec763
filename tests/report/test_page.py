import re
import subprocess
import sys

from PIL import Image

from jaxcap.metrics.parts import label
from jaxcap.report import curves
from jaxcap.report.page import Drawing, Example, render_prediction, render_report

MARKUP = "<script>alert(1)</script> $\\nonsense{$ {{ 7 * 7 }}"
LOG = [
    {"step": 1, "stage": "cross_entropy", "epoch": 0, "loss": 5.0},
    {"step": 2, "stage": "cross_entropy", "epoch": 0, "loss": 4.0},
    {"step": 2, "stage": "cross_entropy", "epoch": 0, "val/cider": 40.0},
    {"step": 3, "stage": "scst", "epoch": 0, "loss": -0.1, "reward_sampled": 0.3, "reward_greedy": 0.4},
    {"step": 4, "stage": "scst", "epoch": 0, "loss": float("nan"), "own_measure": 1, "length": None},
    {"step": 4, "stage": "scst", "epoch": 0, "val/cider": 45.0},
]


def render(**given):
    empty = {"title": "A run", "notes": [], "settings": {}, "results": {}, "log": [], "examples": []}
    return render_report(**empty | given)


def test_the_log_is_sorted_into_charts():
    assert {chart.title: chart.lines for chart in curves.plan_charts(LOG)} == {
        "Loss: Cross-entropy": {"loss": [(1, 5.0), (2, 4.0)]},
        "Loss: SCST": {"loss": [(3, -0.1)]},
        "Validation CIDEr": {"val/cider": [(2, 40.0), (4, 45.0)]},
        "Reward": {"sampled": [(3, 0.3)], "greedy": [(3, 0.4)]},
        "Own measure": {"own_measure": [(4, 1)]},
    }


def test_a_translators_validation_bleu_has_a_chart():
    (chart,) = curves.plan_charts([{"step": 1, "stage": "cross_entropy", "val/bleu": 3.0}])
    assert chart.title == "Validation BLEU"


def test_a_change_of_stage_is_marked_on_the_charts_that_span_it():
    changes = curves.stage_changes(LOG)
    assert changes == [(2, "scst")]
    marked = [
        chart.title for chart in curves.plan_charts(LOG) if b"SCST" in curves.draw_chart(chart, changes)
    ]
    assert marked == ["Validation CIDEr"]


def test_labels_keep_prefixes_and_official_spellings():
    keys = ["val/en-de/bleu", "chrf", "gradient_norm"]
    assert [label(key) for key in keys] == ["Validation en-de BLEU", "chrF", "Gradient norm"]


def test_a_file_name_that_is_not_utf8_can_be_written():
    assert b"caf?.jpg" in render(examples=[Example("caf\udce9.jpg", "", [], None)]).encode()


def test_no_rows_and_one_row():
    assert "Curves" not in render()
    assert render(log=LOG[:1]).count("image/svg+xml") == 1


def test_scores_and_nested_settings_are_shown():
    page = render(
        results={"val": {"cider": 52.34}, "test": {"cider": 50.0, "bleu4": 19.96}},
        settings={"train": {"steps": 7}},
    )
    assert re.findall("<td>(.*)</td>", page) == ["52.3", "50.0", "20.0"]
    assert "<dt>train.steps</dt><dd>7</dd>" in page


def test_users_text_stays_text_and_nothing_is_fetched():
    page = render(
        title=MARKUP,
        notes=[MARKUP],
        settings={MARKUP: MARKUP},
        results={MARKUP: {MARKUP: 1.0}},
        log=[{"step": 1, "stage": "first", MARKUP: 1.0}, {"step": 2, "stage": MARKUP, MARKUP: 2.0}],
        examples=[
            Example(MARKUP, MARKUP, [MARKUP], Drawing(Image.new("RGBA", (8, 8)), legend=MARKUP)),
            Example("b", "", [], None),
        ],
    )
    assert "<script" not in page.lower()
    assert "&lt;script&gt;alert(1)&lt;/script&gt; $\\nonsense{$ {{ 7 * 7 }}" in page
    assert re.findall(r'(?:src|href)="(\w+):', page) == ["data", "data"]


def test_a_prediction_shows_itself_and_leaves_its_picture_alone():
    picture = Image.new("RGB", (2000, 10))
    fragment = render_prediction(MARKUP, Drawing(picture))
    assert "data:image/jpeg" in fragment and "<script" not in fragment
    assert picture.size == (2000, 10)
    assert "<img" not in render_prediction("a dog", None)


def test_importing_loads_neither_jax_nor_matplotlib():
    code = "import sys, jaxcap.report.page, jaxcap.report.attention; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"jax", "matplotlib"} & set(loaded.split())
