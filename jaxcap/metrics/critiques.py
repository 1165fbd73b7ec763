"""Rank correlation of aspects' scores, and the diversity of critiques. All are from 0 to 100, or -100."""

import itertools
from collections.abc import Sequence

from jaxcap.metrics.words import split_words


def spearman(predicted: Sequence[float], given: Sequence[float]) -> float | None:
    """None where the given scores have no order. Predictions that have none get 0."""
    from scipy.stats import spearmanr

    if len(set(given)) < 2:
        return None
    return 100 * float(spearmanr(predicted, given).statistic) if len(set(predicted)) > 1 else 0.0


def diversity(critiques: Sequence[str], language: str) -> dict[str, float]:
    """The share of different ones among the critiques, and among their word pairs (Li et al. 2016)."""
    sentences = [tuple(split_words(text, language)) for text in critiques]
    pairs = [pair for words in sentences for pair in itertools.pairwise(words)]
    return {
        "distinct": 100 * len(set(sentences)) / len(sentences),
        "distinct_bigrams": 100 * len(set(pairs)) / max(len(pairs), 1),
    }
