"""BLEU and chrF, by sacreBLEU."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sacrebleu.metrics import BLEU, CHRF

_TOKENIZERS = {"zh": "zh", "ja": "char", "th": "char"}
"""For scripts without spaces. sacreBLEU's own choice for Japanese needs MeCab."""
_LENGTH_GROUPS = 6


class LengthGroup(NamedTuple):
    shortest: int
    longest: int
    sentences: int
    bleu: float


class TranslationScorer:
    def __init__(self, references: Sequence[str], language: str) -> None:
        self.references = list(references)
        self._tokenizer = _TOKENIZERS.get(language.lower().partition("_")[0], "13a")

    def score(self, outputs: Sequence[str], *, signatures: bool = False) -> dict[str, Any]:
        metrics = {"bleu": self._bleu(), "bleu_lowercase": self._bleu(lowercase=True), "chrf": CHRF()}
        # Rounding makes sacreBLEU's perfect score 100.00000000000004.
        scores = {
            name: min(each.corpus_score(outputs, [self.references]).score, 100.0)
            for name, each in metrics.items()
        }
        signed = {f"{name}_signature": str(each.get_signature()) for name, each in metrics.items()}
        return scores | (signed if signatures else {})

    def by_length(self, outputs: Sequence[str], lengths: Sequence[int]) -> list[LengthGroup]:
        """BLEU in a few groups of about equal size, from the shortest sentences to the longest."""
        shares = np.linspace(0, 1, _LENGTH_GROUPS + 1)[1:]
        bounds, groups = np.unique(np.quantile(lengths, shares, method="lower")), []
        for above, longest in itertools.pairwise([-math.inf, *bounds]):
            rows = [row for row, length in enumerate(lengths) if above < length <= longest]
            bleu = self._bleu().corpus_score([outputs[i] for i in rows], [[self.references[i] for i in rows]])
            groups.append(LengthGroup(min(lengths[i] for i in rows), int(longest), len(rows), bleu.score))
        return groups

    def _bleu(self, *, lowercase: bool = False) -> BLEU:
        # `force` only silences a warning about tokenised text, which would come at every validation.
        return BLEU(lowercase=lowercase, tokenize=self._tokenizer, force=True)
