"""A run's report as one HTML page that needs no other file, script or network."""

import base64
import functools
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jinja2
from PIL import Image

from jaxcap.metrics.parts import score_table
from jaxcap.report import curves
from jaxcap.report.shading import Sentence, shaded
from jaxcap.settings import dotted

Item = TypeVar("Item")
_EXAMPLES = 8
LONGEST_SIDE = 1600
"""Pictures are shrunk to this many pixels, which keeps the words of an attention sheet legible."""


@dataclass(frozen=True)
class Example:
    name: str
    output: str
    references: Sequence[str]
    picture: Image.Image | None
    sentences: Sequence[Sentence] = ()


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    rows: Sequence[Sequence[str]]
    """Each starts with its heading."""


@dataclass
class Exhibit:
    """What a task adds to the report."""

    examples: list[Example] = field(default_factory=list)
    bars: list[curves.Bars] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)


def spread(items: Sequence[Item]) -> list[Item]:
    """The few that a report shows, from first to last."""
    places = {share * (len(items) - 1) // (_EXAMPLES - 1) for share in range(_EXAMPLES)}
    return [items[place] for place in sorted(places)]


def render_report(
    *,
    title: str,
    notes: Sequence[str],
    settings: Mapping[str, object],
    results: Mapping[str, Mapping[str, float | str]],
    log: Sequence[Mapping[str, Any]],
    examples: Sequence[Example],
    bars: Sequence[curves.Bars] = (),
    tables: Sequence[Table] = (),
) -> str:
    """The page. `results` holds each split's scores, and `log` the rows of `metrics.jsonl`."""
    changes = curves.stage_changes(log)
    charts = {
        chart.title: _data_address("image/svg+xml", curves.draw_chart(chart, changes))
        for chart in curves.plan_charts(log)
    }
    return _render(
        "report.html",
        title=title,
        notes=notes,
        settings=dotted(settings).items(),
        scores=score_table(results),
        bars={each.title: _data_address("image/svg+xml", curves.draw_bars(each)) for each in bars},
        tables=tables,
        charts=charts,
        examples=examples,
    )


def render_prediction(
    output: str, picture: Image.Image | None, sentences: Sequence[Sentence] = (), notes: Sequence[str] = ()
) -> str:
    """A fragment for a notebook's `_repr_html_`."""
    return _render("prediction.html", output=output, picture=picture, sentences=sentences, notes=notes)


def _render(template: str, **values: object) -> str:
    # A file name that is not UTF-8 holds surrogates, which could not be written to the page's file.
    return _template(template).render(values).encode(errors="replace").decode()


@functools.cache
def _template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxcap.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(label=curves.label, embedded=_embedded, shaded=shaded)
    return environment.get_template(name)


def _embedded(picture: Image.Image) -> str:
    picture = picture.convert("RGB")  # Always a copy, so the caller's picture keeps its size.
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    jpeg = io.BytesIO()
    picture.save(jpeg, "JPEG", quality=85)
    return _data_address("image/jpeg", jpeg.getvalue())


def _data_address(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
