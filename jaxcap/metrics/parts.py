"""Scores whose keys have prefixes, such as `en-de/bleu`, as rows of a table."""

from collections.abc import Mapping
from typing import Any


def rows_of(name: str, scores: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    rows: dict[str, dict[str, Any]] = {}
    for key, score in scores.items():
        *prefixes, measure = key.split("/")
        row = ", ".join(filter(None, [name, *(prefix.replace("_", " ") for prefix in prefixes)]))
        rows.setdefault(row, {})[measure] = score
    return list(rows.items()) or [(name, {})]
