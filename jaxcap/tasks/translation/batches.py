"""Training batches of sentence pairs, padded to a few lengths."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from jaxcap.data.batching import EMPTY, PAIR_BUCKETS, Ragged
from jaxcap.data.parallel.lines import Pair
from jaxcap.errors import JaxcapError, name_some
from jaxcap.tasks.translation.translator import SOURCE_SHAPE, Translator, sentence_encoder
from jaxcap.tasks.writing.batches import Batches, Needs, PlannedBatches
from jaxcap.training.devices import Devices

log = logging.getLogger(__name__)


class TrainingPairs:
    """The training split as token ids: `sentences` holds each pair's source, and then its target."""

    source_shape: tuple[int, ...] = SOURCE_SHAPE
    table = None
    references: Sequence[Sequence[Sequence[int]]] = ()

    def __init__(
        self, pairs: Iterable[Pair], translator: Translator, max_length: int, devices: Devices
    ) -> None:
        self.devices = devices
        vocabularies = translator.source_vocabulary, translator.vocabulary
        encode_source, encode_target = map(sentence_encoder, vocabularies)
        self.sentences, too_long = Ragged(below=max(map(len, vocabularies))), []
        for pair in pairs:
            source, target = encode_source(pair.source), encode_target(pair.target)
            if max(len(source), len(target)) > max_length:
                too_long.append(pair.line)
            else:
                self.sentences.append(source)
                self.sentences.append(target)
        self.lengths = self.sentences.lengths[:-1].reshape(-1, 2)
        limit = f"more tokens than --train.max_length={max_length}"
        if not len(self.lengths):
            raise JaxcapError(
                f"Every training pair has {limit}. Raise it, or give each sentence its own line."
            )
        if too_long:
            log.warning(
                f"Training leaves out {len(too_long):,} pairs with {limit}: line {name_some(too_long)}."
            )

    def batches(self, batch_size: int, seed: int, needs: Needs) -> Batches:
        return _PairBatches(self, batch_size, seed, needs)


class _PairBatches(PlannedBatches):
    most_buckets = PAIR_BUCKETS

    def __init__(self, data: TrainingPairs, batch_size: int, seed: int, needs: Needs) -> None:
        super().__init__(data.lengths.max(1), batch_size, seed, needs, data.devices)
        self.sentences = data.sentences

    def load(self, step: int) -> tuple[Any, Any, Any]:
        rows, length = self.plan.batch(step)
        return self._padded(self.devices.share(rows), length)

    def load_costliest(self) -> tuple[Any, Any, Any]:
        return self._padded(np.zeros(1, int), self.plan.bounds[-1])

    def _padded(self, rows: Int[np.ndarray, " rows"], length: int) -> tuple[Any, Any, Any]:
        sources, targets = np.where(rows == EMPTY, EMPTY, [2 * rows, 2 * rows + 1])
        # A sample is as long as the references' padding, and needs room to be longer than its reference.
        room = length + (length // 4 + 2) * self.needs.references
        return (
            self.sentences.padded(sources, length),
            self.sentences.padded(targets[:, None], self.needs.fixed_length or room)
            if self.needs.targets
            else None,
            self.sentences.padded(targets[:, None], room) if self.needs.references else None,
        )
