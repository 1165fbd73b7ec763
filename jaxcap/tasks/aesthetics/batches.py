"""Training batches: images with their aspects' scores, or with their aspects' sentences."""

import logging
import statistics
from typing import Any

import numpy as np

from jaxcap.config import Config
from jaxcap.data.batching import EMPTY, Ragged
from jaxcap.errors import JaxcapError
from jaxcap.tasks.aesthetics.critic import Critic
from jaxcap.tasks.captioning.batches import TrainingSet
from jaxcap.tasks.writing.batches import Needs, PlannedBatches
from jaxcap.tokens import UNKNOWN

log = logging.getLogger(__name__)

_NEEDS = Needs(targets=True, references=False)


class ScoreBatches(PlannedBatches):
    """A target has a score from 0 to 1 for each aspect, or NaN."""

    def __init__(self, data: TrainingSet, critic: Critic, config: Config) -> None:
        images: Any = data.split.images
        scores = [[image.scores.get(aspect, np.nan) for aspect in critic.aspects] for image in images]
        lowest, highest = critic.settings.lowest_score, critic.settings.highest_score
        given = np.array([*scores, [np.nan] * len(critic.aspects)], np.float32)
        self.data, self._scores = data, (given - lowest) / (highest - lowest)
        super().__init__(
            np.ones(len(images), int), config.train.batch_size, config.seed, _NEEDS, data.devices
        )

    def load(self, step: int) -> tuple[Any, Any, Any]:
        rows = self.devices.share(self.plan.batch(step)[0])
        return self.data.sources(rows), self._scores[rows], None

    def load_costliest(self) -> tuple[Any, Any, Any]:
        return self.data.sources(np.zeros(1, int)), self._scores[:1], None


class SentenceBatches(PlannedBatches):
    """Targets are `[images, aspects, sentences, time]`. An image with more sentences takes more rows."""

    most_buckets = 3

    def __init__(self, data: TrainingSet, critic: Critic, config: Config) -> None:
        images: Any = data.split.images
        fits = data.sentences.lengths <= config.train.max_length
        if not fits.all():
            log.warning(
                f"Training leaves out {(~fits).sum():,} sentences with more tokens than "
                f"--train.max_length={config.train.max_length}."
            )
        grouped = [
            [
                [s for s, own in zip(numbers, image.aspects, strict=True) if own == aspect and fits[s]]
                for aspect in critic.aspects
            ]
            for image, numbers in zip(images, data.sentences_of, strict=True)
        ]
        if not (counts := [len(own) for image in grouped for own in image if own]):
            raise JaxcapError("No sentence is left to train on. Raise --train.max_length.")
        self.data, self._each, self._aspects = data, statistics.median_high(counts), len(critic.aspects)
        rows = [
            (number, [(own[start:] + [EMPTY] * self._each)[: self._each] for own in image])
            for number, image in enumerate(grouped)
            for start in range(0, max(map(len, image)), self._each)
        ]
        self._images = np.array([number for number, _ in rows] + [EMPTY])
        self._sentences = Ragged((np.ravel(own).tolist() for _, own in rows), fill=EMPTY)
        lengths = np.array([data.sentences.lengths[np.ravel(own)].max() for _, own in rows])
        super().__init__(lengths, config.train.batch_size, config.seed, _NEEDS, data.devices)

    def load(self, step: int) -> tuple[Any, Any, Any]:
        rows, length = self.plan.batch(step)
        return self._loaded(self.devices.share(rows), length)

    def load_costliest(self) -> tuple[Any, Any, Any]:
        return self._loaded(np.zeros(1, int), self.plan.bounds[-1])

    def _loaded(self, rows: np.ndarray, length: int) -> tuple[Any, Any, Any]:
        numbers = self._sentences.padded(rows, self._aspects * self._each).reshape(
            len(rows), self._aspects, -1
        )
        targets = self.data.sentences.padded(numbers, length)
        return (
            self.data.sources(self._images[rows]),
            np.where(targets < self.data.words, targets, UNKNOWN),
            None,
        )
