"""Scores on standard output."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from jaxcap.metrics.classification import ClassScores
from jaxcap.metrics.parts import rows_of

_SCORES = {
    "bleu1": "BLEU-1", "bleu2": "BLEU-2", "bleu3": "BLEU-3", "bleu4": "BLEU-4",
    "meteor": "METEOR", "rouge_l": "ROUGE-L", "cider": "CIDEr", "spice": "SPICE", "dangling": "Dangling %",
    "distinct": "Distinct %", "spearman": "Spearman", "true": "True %", "true_shuffled": "True %, shuffled",
    "bleu": "BLEU", "bleu_lowercase": "Lower-cased BLEU", "chrf": "chrF",
    "accuracy": "Accuracy", "macro_f1": "Macro F1", "round_trip": "Round trip", "agreement": "Agreement",
    "precision1": "P@1", "different_precision1": "P@1, spelt differently",
    **{f"recall{top}": f"R@{top}" for top in (1, 5, 10)}, "median_rank": "Median rank",
}  # fmt: skip


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first column is set left and the others right. Nothing is wrapped or cut to fit a terminal."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        print(first.ljust(widths[0]), *map(str.rjust, rest, widths[1:]), sep="  ")


def print_score_rows(rows: Sequence[tuple[str, Mapping[str, Any]]]) -> None:
    parts = (part for name, scores in rows for part in rows_of(name, scores))
    rows = [(name, scores) for name, scores in parts if not scores or scores.keys() & _SCORES.keys()]
    keys = [key for key in _SCORES if any(key in scores for _, scores in rows)]
    cells = [
        [name, *(f"{scores[key]:.1f}" if key in scores else "-" for key in keys)] for name, scores in rows
    ]
    if keys:
        print_table([["", *(_SCORES[key] for key in keys)], *cells])
    signed = ((key, scores.get(f"{key}_signature")) for key in keys for _, scores in rows)
    for key, signature in dict.fromkeys(signed):
        if signature:
            print(f"{_SCORES[key]}: {signature}")


def print_scores(name: str, scores: Mapping[str, Any], *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(scores))
    else:
        print_score_rows([(name, scores)])
        if isinstance(scores, ClassScores):
            print()
            print_table(scores.table())
