"""Training batches of one language's sentences, and then of the other's."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxcap.config import Config
from jaxcap.data.batching import EMPTY, Plan
from jaxcap.data.monolingual.corpus import Text
from jaxcap.errors import JaxcapError
from jaxcap.tasks.unsupervised_translation.lexicon import Lexicon, encoded
from jaxcap.tasks.writing.batches import Batches
from jaxcap.training.devices import Devices

log = logging.getLogger(__name__)

_BUCKETS = 3
_ROWS_PER_BUCKET = 20_000
"""The step is slow to compile, and each language's buckets are compiled apart."""


class AlternatingBatches(Batches):
    """A source is `(sentences, None)` or `(None, sentences)`. An epoch is a pass over the larger text."""

    def __init__(self, texts: Sequence[Text], lexicon: Lexicon, config: Config, devices: Devices) -> None:
        self.sentences, self.rows, self.plans = list(map(encoded, texts, lexicon.vocabularies)), [], []
        limit = f"more tokens than --train.max_length={config.train.max_length}"
        size = config.train.batch_size
        for side, (text, sentences) in enumerate(zip(texts, self.sentences, strict=True)):
            # The hash orders the sentences, so no trace is left of which lines stood side by side.
            rows = np.argsort(text.keys[text.is_trained_on])
            fits = sentences.lengths[rows] <= config.train.max_length
            if not fits.any():
                raise JaxcapError(f"Every {text.language} sentence has {limit}. Give each its own line.")
            if not fits.all():
                log.warning(f"Training leaves out {(~fits).sum():,} {text.language} sentences with {limit}.")
            buckets = min(_BUCKETS, 1 + fits.sum() // _ROWS_PER_BUCKET)
            self.plans.append(Plan(sentences.lengths[rows[fits]], size, 2 * config.seed + side, buckets))
            self.rows.append(np.append(rows[fits], EMPTY))
        super().__init__(size, 2 * max(plan.steps_per_epoch for plan in self.plans), devices)

    def load(self, step: int) -> tuple[Any, Any, Any]:
        turn, side = divmod(step, 2)
        places, length = self.plans[side].batch(turn)
        return self._padded(side, self.devices.share(places), length)

    def load_costliest(self) -> tuple[Any, Any, Any]:
        length, side = max((plan.bounds[-1], side) for side, plan in enumerate(self.plans))
        return self._padded(side, np.zeros(1, int), length)

    def _padded(self, side: int, places: np.ndarray, length: int) -> tuple[Any, Any, Any]:
        sentences = self.sentences[side].padded(self.rows[side][places], length)
        return (None, sentences) if side else (sentences, None), None, None
