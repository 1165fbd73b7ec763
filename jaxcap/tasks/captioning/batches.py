"""Training batches: each image once, with its captions, its references or both."""

import logging
import statistics
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil
from jaxtyping import Array, Float16, Int, UInt8

from jaxcap.config import LONGEST_SENTENCE
from jaxcap.data.batching import EMPTY, Plan, Ragged
from jaxcap.data.images import load_pixels
from jaxcap.data.pipeline import prefetched
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.errors import name_some
from jaxcap.tasks.captioning.dataset import Split
from jaxcap.tokens import END, UNKNOWN
from jaxcap.training import hosts
from jaxcap.training.devices import Devices
from jaxcap.training.memory import free_bytes

log = logging.getLogger(__name__)


class Batch(NamedTuple):
    source: (
        Float16[Array, "images regions channels"] | Int[Array, " images"] | UInt8[Array, "images size size 3"]
    )
    """The features, their rows in the table that stays on the device, or pixels for fine-tuning."""
    positions: Int[Array, " images"]
    """Each image's place in the global batch."""
    targets: Int[Array, "images captions time"] | None
    references: Int[Array, "images references length"] | None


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
        self.references = [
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
        self.feature_shape = split.features(np.arange(1)).shape[1:]
        self.table = (
            devices.replicate(split.features(np.arange(len(split)))) if self._stays_on_device() else None
        )

    @property
    def usual_length(self) -> int:
        """Tokens enough for 99% of the captions, END included."""
        return int(np.percentile(self.sentences.lengths[:-1], 99, method="higher"))

    def _stays_on_device(self) -> bool:
        """At an accelerator's speed, copying each batch of features would take longer than the step."""
        size = 2 * len(self.split) * int(np.prod(self.feature_shape))
        room = min(free_bytes(self.devices) // 2, psutil.virtual_memory().available // 3)
        return not self.devices.are_cpus and not hosts.largest(int(size > room))


class Batches:
    def __init__(
        self,
        data: TrainingSet,
        batch_size: int,
        seed: int,
        *,
        targets: bool,
        references: bool,
        fixed_length: int | None = None,
        image_size: int | None = None,
    ) -> None:
        """With `targets`, a row holds the typical number of captions; an image with more takes more rows.

        With `image_size`, batches hold pixels in place of features.
        """
        self.image_size = image_size
        self.data, self.devices, self.has_references = data, data.devices, references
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
        self.size = min(batch_size, -(-len(rows) // self.devices.count) * self.devices.count)
        self.plan = Plan(np.array(lengths), self.size, seed)

    def between(self, start: int, stop: int) -> Generator[Batch, None, None]:
        yield from prefetched(
            range(start, stop), self.at, threads=1 if self.devices.are_cpus else 16 if self.image_size else 4
        )

    def at(self, step: int) -> Batch:
        """This host reads only its own share."""
        rows, length = self.plan.batch(step)
        most = self._references.lengths[self._images[rows]].max()
        images = self._images[self.devices.share(rows)]
        positions = self.devices.share(np.arange(self.size, dtype=np.int32))
        texts = self._texts(self.devices.share(rows), length, most)
        return self.devices.split(Batch(self._source(images), positions, *texts))  # type: ignore[arg-type]

    def largest(self, size: int) -> Batch:
        texts = self._texts(np.zeros(1, int), self.plan.bounds[-1], self._references.lengths.max())
        one = Batch(self._source(np.zeros(1, int)), np.zeros(1, np.int32), *texts)  # type: ignore[arg-type]
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((size, *leaf.shape[1:]), leaf.dtype), one)
        return self.devices.split_shapes(shapes)

    def _source(self, images: Int[np.ndarray, " images"]) -> np.ndarray:
        if self.image_size:
            return np.stack(
                [load_pixels(self.data.split.images[row].path, self.image_size) for row in images]
            )
        return self.data.split.features(images) if self.data.table is None else images.astype(np.int32)

    def _texts(self, rows: Int[np.ndarray, " images"], length: int, most_references: int) -> tuple[Any, Any]:
        data, targets, references = self.data, None, None
        if self._targets:
            targets = data.sentences.padded(self._targets.padded(rows, data.typical_count), length)
            targets = np.where(targets < data.words, targets, UNKNOWN)
        if self.has_references:
            # Room to spare, so one shape serves: COCO's images have five captions, and a few have more.
            count = 2 * data.typical_count
            while count < most_references:
                count *= 4
            own = self._references.padded(self._images[rows], min(count, self._references.lengths.max()))
            references = data.sentences.padded(own, data.sentences.lengths.max())
        return targets, references
