"""Scores whose keys have prefixes, such as `en-de/bleu`, as rows of a table."""

from collections.abc import Mapping
from typing import Any, NamedTuple


def rows_of(name: str, scores: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    rows: dict[str, dict[str, Any]] = {}
    for key, score in scores.items():
        *prefixes, measure = key.split("/")
        row = ", ".join(filter(None, [name, *(prefix.replace("_", " ") for prefix in prefixes)]))
        rows.setdefault(row, {})[measure] = score
    return list(rows.items()) or [(name, {})]


class ScoreTable(NamedTuple):
    rows: dict[str, dict[str, Any]]
    measures: list[str]
    signatures: list[tuple[str, str]]
    """sacreBLEU's, each with its measure."""


def score_table(results: Mapping[str, Mapping[str, Any]]) -> ScoreTable:
    rows = dict(row for split, scores in results.items() for row in rows_of(split, scores))
    cells = [cell for scores in rows.values() for cell in scores.items()]
    measures = [key for key, value in cells if not isinstance(value, str)]
    signatures = [(key.removesuffix("_signature"), value) for key, value in cells if isinstance(value, str)]
    return ScoreTable(rows, list(dict.fromkeys(measures)), list(dict.fromkeys(signatures)))
