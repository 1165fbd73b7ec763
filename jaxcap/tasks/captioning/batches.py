"""Training batches: each image once, with its captions, its references or both."""

import logging
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
import psutil
from jaxtyping import Int

from jaxcap.config import LONGEST_SENTENCE
from jaxcap.data.batching import EMPTY, Ragged
from jaxcap.data.images import load_pixels
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.errors import name_some
from jaxcap.tasks.captioning.dataset import Split
from jaxcap.tasks.writing.batches import Batches, Needs, PlannedBatches
from jaxcap.tokens import END, UNKNOWN
from jaxcap.training import hosts
from jaxcap.training.devices import Devices
from jaxcap.training.memory import free_bytes

log = logging.getLogger(__name__)


class TrainingSet:
    """The training split as token ids, and its features wherever they are best kept."""

    def __init__(
        self, split: Split, sentences: Sequence[str], vocabulary: Vocabulary, devices: Devices
    ) -> None:
        """`sentences` holds the split's captions in order, with spaces between their words."""
        self.split, self.devices, self.words = split, devices, len(vocabulary)
        ends = np.cumsum([len(image.captions) for image in split.images])
        self.sentences_of = [
            range(end - len(image.captions), end) for image, end in zip(split.images, ends, strict=True)
        ]
        # Unknown words keep ids of their own, as rewards need; targets turn them into UNKNOWN.
        encoded = vocabulary.encode_references(sentences)
        self.references: Sequence[Sequence[Sequence[int]]] = [
            [encoded[index][: LONGEST_SENTENCE - 1] for index in own] for own in self.sentences_of
        ]
        self.sentences = Ragged([[*ids, END] for image in self.references for ids in image])
        too_long = [len(ids) >= LONGEST_SENTENCE for ids in encoded]
        if cut := [
            image.name
            for image, own in zip(split.images, self.sentences_of, strict=True)
            if any(too_long[i] for i in own)
        ]:
            log.warning(
                f"Training cuts captions to {LONGEST_SENTENCE - 1} tokens, in {len(cut):,} images: "
                f"{name_some(cut)}."
            )
        self.typical_count = statistics.median_high(map(len, self.sentences_of))
        self.source_shape = split.features(np.arange(1)).shape[1:]
        self.table = (
            devices.replicate(split.features(np.arange(len(split)))) if self._stays_on_device() else None
        )

    @property
    def usual_length(self) -> int:
        """Tokens enough for 99% of the captions, END included."""
        return int(np.percentile(self.sentences.lengths[:-1], 99, method="higher"))

    def batches(self, batch_size: int, seed: int, needs: Needs) -> Batches:
        return _ImageBatches(self, batch_size, seed, needs)

    def sources(self, images: Int[np.ndarray, " images"]) -> np.ndarray:
        """Their features, or their rows in `table`."""
        return self.split.features(images) if self.table is None else images.astype(np.int32)

    def _stays_on_device(self) -> bool:
        """At an accelerator's speed, copying each batch of features would take longer than the step."""
        size = 2 * len(self.split) * int(np.prod(self.source_shape))
        room = min(free_bytes(self.devices) // 2, psutil.virtual_memory().available // 3)
        return not self.devices.are_cpus and not hosts.largest(int(size > room))


class _ImageBatches(PlannedBatches):
    def __init__(self, data: TrainingSet, batch_size: int, seed: int, needs: Needs) -> None:
        """With targets, a row holds the typical number of captions; an image with more takes more rows."""
        self.data, (targets, _, fixed_length, _) = data, needs
        each = data.typical_count
        rows = [
            (image, own[start : start + each])
            for image, own in enumerate(data.sentences_of)
            for start in (range(0, len(own), each) if targets else [0])
        ]
        self._images = np.array([image for image, _ in rows] + [EMPTY])
        self._targets = Ragged([own for _, own in rows], fill=EMPTY) if targets else None
        self._references = Ragged(data.sentences_of, fill=EMPTY)
        lengths = [fixed_length or max(data.sentences.lengths[own.start : own.stop]) for _, own in rows]
        super().__init__(np.array(lengths), batch_size, seed, needs, data.devices)

    def load(self, step: int) -> tuple[Any, Any, Any]:
        rows, length = self.plan.batch(step)
        most, own = self._references.lengths[self._images[rows]].max(), self.devices.share(rows)
        return self._source(self._images[own]), *self._texts(own, length, most)

    def load_costliest(self) -> tuple[Any, Any, Any]:
        one = np.zeros(1, int)
        return self._source(one), *self._texts(one, self.plan.bounds[-1], self._references.lengths.max())

    def _source(self, images: Int[np.ndarray, " images"]) -> np.ndarray:
        if self.needs.image_size:
            return np.stack(
                [load_pixels(self.data.split.images[row].path, self.needs.image_size) for row in images]
            )
        return self.data.sources(images)

    def _texts(self, rows: Int[np.ndarray, " images"], length: int, most_references: int) -> tuple[Any, Any]:
        data, targets, references = self.data, None, None
        if self._targets:
            targets = data.sentences.padded(self._targets.padded(rows, data.typical_count), length)
            targets = np.where(targets < data.words, targets, UNKNOWN)
        if self.needs.references:
            # Room to spare, so one shape serves: COCO's images have five captions, and a few have more.
            count = 2 * data.typical_count
            while count < most_references:
                count *= 4
            own = self._references.padded(self._images[rows], min(count, self._references.lengths.max()))
            references = data.sentences.padded(own, data.sentences.lengths.max())
        return targets, references
