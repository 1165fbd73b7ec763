"""Rank correlation of aspects' scores, and the diversity of critiques. All are from 0 to 100, or -100."""

import itertools
from collections.abc import Sequence

import numpy as np

from jaxcap.metrics.bootstrap import draws, interval
from jaxcap.metrics.words import split_words


def spearman(predicted: Sequence[float], given: Sequence[float]) -> float | None:
    """Returns the rank correlation: None if the true scores are all equal, and 0 if the predictions are."""
    from scipy.stats import spearmanr

    if len(set(given)) < 2:
        return None
    return 100 * float(spearmanr(predicted, given).statistic) if len(set(predicted)) > 1 else 0.0


def spearman_interval(name: str, pairs: Sequence[tuple[float, float]]) -> dict[str, float]:
    """Returns the bootstrap interval of the rank correlation between predicted and true scores."""
    from scipy.stats import rankdata

    values, correlations = np.array(pairs), []
    for drawn in draws(len(pairs)):
        ranks = rankdata(values[drawn], axis=1) - (len(pairs) + 1) / 2
        norms = np.sqrt((ranks**2).sum(1).prod(-1))
        correlations.append(100 * ranks.prod(-1).sum(1) / np.maximum(norms, 1e-9))
    return interval(name, np.concatenate(correlations), len(pairs))


def diversity(critiques: Sequence[str], language: str) -> dict[str, float]:
    """Returns the percentage of distinct critiques, and of distinct bigrams in them (Li et al. 2016)."""
    sentences = [tuple(split_words(text, language)) for text in critiques]
    pairs = [pair for words in sentences for pair in itertools.pairwise(words)]
    return {
        "distinct": 100 * len(set(sentences)) / len(sentences),
        "distinct_bigrams": 100 * len(set(pairs)) / max(len(pairs), 1),
    }
