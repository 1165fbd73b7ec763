"""Bootstrap intervals and paired tests, over the examples of a held-out split (Koehn 2004)."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from jaxcap.metrics.corpus import ScoredExample, corpus_scores

RESAMPLES, _AT_ONCE, _SEED = 1000, 20, 12345
"""The number and the seed are sacreBLEU's, so that both draw the same examples."""
SIGNIFICANT = 0.05
_SACREBLEU = ("bleu", "bleu_lowercase", "chrf")


def draws(count: int) -> Iterator[Int[np.ndarray, "resamples count"]]:
    random = np.random.default_rng(_SEED)
    return (random.choice(count, (_AT_ONCE, count)) for _ in range(RESAMPLES // _AT_ONCE))


def interval(name: str, resampled: Float[np.ndarray, " resamples"], count: int) -> dict[str, float]:
    """Returns a 95% percentile interval, widened for a small sample as Student's is (Hesterberg 2015)."""
    from scipy import special

    if count < 2:
        return {}
    tail = special.ndtr(math.sqrt(count / (count - 1)) * special.stdtrit(count - 1, 0.025))
    low, high = np.quantile(resampled, [tail, 1 - tail]).tolist()
    return {f"{name}_low": low, f"{name}_high": high}


class Bootstrap:
    """This holds a system's scores, and what they come to when its examples are drawn with replacement.

    Examples of one group are drawn together, since they are not independent.
    """

    def __init__(self, examples: Sequence[ScoredExample]) -> None:
        from scipy import sparse

        self.scores: dict[str, float] = {}
        self.resampled: dict[str, Float[np.ndarray, " resamples"]] = {}
        self._units: dict[str, int] = {}
        for part in dict.fromkeys(example.part for example in examples):
            own = [example for example in examples if example.part == part]
            numbers: dict[object, int] = {}
            units = [numbers.setdefault(e.group or place, len(numbers)) for place, e in enumerate(own)]
            grouping = sparse.csr_array((np.ones(len(own)), (units, range(len(own)))))
            tables = {name: grouping @ _table(name, own) for name in own[0].counts}
            sums: dict[str, list[Any]] = {name: [] for name in tables}
            for drawn in draws(len(numbers)):
                weights = np.stack([np.bincount(row, minlength=len(numbers)) for row in drawn]).astype(float)
                for name, table in tables.items():
                    sums[name].append(weights @ table)
            for name, table in tables.items():
                whole = corpus_scores(name, np.asarray(table.sum(0), float))
                for key, values in corpus_scores(name, np.concatenate(sums[name])).items():
                    self.scores[part + key], self.resampled[part + key] = float(whole[key]), values
                    self._units[part + key] = len(numbers)

    @functools.cached_property
    def intervals(self) -> dict[str, float]:
        found = (interval(name, values, self._units[name]) for name, values in self.resampled.items())
        return {key: bound for bounds in found for key, bound in bounds.items()}

    def p_value(self, other: "Bootstrap", name: str) -> float:
        """Returns the two-sided chance of so large a difference, if the two systems were equally good."""
        difference, resampled = self._differences(other, name)
        if (count := self._units[name]) < 2:
            return 1.0
        # Resamples of a small set vary less than new sets would.
        spread = np.abs(resampled - resampled.mean()) * math.sqrt(count / (count - 1))
        return float((1 + (spread >= abs(difference) - 1e-9).sum()) / (1 + RESAMPLES))

    def paired_test(self, other: "Bootstrap", name: str) -> dict[str, float]:
        """Returns `p_value`. For sacreBLEU's scores that is its own, and about half of `p_two_sided`."""
        two_sided = self.p_value(other, name)
        if name.rpartition("/")[2] not in _SACREBLEU:
            return {"p_value": two_sided}
        difference, resampled = map(np.abs, self._differences(other, name))
        theirs = (1 + (resampled - resampled.mean() > difference).sum()) / (1 + RESAMPLES)
        # sacreBLEU would call two identical systems different.
        return {"p_value": float(theirs) if resampled.any() else 1.0, "p_two_sided": two_sided}

    def _differences(self, other: "Bootstrap", name: str) -> tuple[Any, Any]:
        return self.scores[name] - other.scores[name], self.resampled[name] - other.resampled[name]


def _table(name: str, examples: Sequence[ScoredExample]) -> Any:
    """Returns a row of counts for each example. Those of macro F1 are sparse, and follow from the labels."""
    from scipy import sparse

    if name != "macro_f1":
        return np.array([example.counts[name] for example in examples], float)
    _, classes = np.unique([(e.references[0], e.output) for e in examples], return_inverse=True)
    truths, outputs = classes.reshape(-1, 2).T
    values, columns = (
        np.r_[truths == outputs, np.ones(2 * len(examples))],
        np.r_[2 * truths, 2 * truths + 1, 2 * outputs + 1],
    )
    return sparse.csr_array((values, (np.tile(np.arange(len(examples)), 3), columns)))
