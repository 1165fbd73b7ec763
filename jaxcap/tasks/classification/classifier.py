"""A classifier with its vocabulary and classes, and its readings of documents of any length."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jaxcap.config import Config
from jaxcap.data.batching import EMPTY
from jaxcap.data.documents.lanes import Lanes, PackedDocuments
from jaxcap.data.documents.sentences import Sentences, normalised
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.models.han import HAN, Reading
from jaxcap.nn.linear import Params
from jaxcap.nn.precision import use_precision
from jaxcap.tasks.run_folder import CLASSES, VOCABULARY
from jaxcap.tasks.writing.writer import Writer
from jaxcap.tokens import UNKNOWN
from jaxcap.training.devices import Devices

FILES = (VOCABULARY, CLASSES)
_LANES_AT_ONCE = 256
"""On each device. The words of a longer document are read in parts, which changes no result."""


@dataclasses.dataclass(frozen=True)
class Classifier(Writer):
    classes: tuple[str, ...]

    @classmethod
    def of(cls, config: Config, files: Sequence[bytes]) -> "Classifier":
        classes = tuple(json.loads(files[1]))
        return cls(config.model, Vocabulary(files[0]), {}, config.language, config.precision, classes)

    @property
    def sized_model(self) -> HAN:
        return super().sized_model.clone(classes=len(self.classes))

    @property
    def vocabulary_files(self) -> list[bytes]:
        return [*super().vocabulary_files, json.dumps(self.classes).encode()]

    def first_weights(self, seed: int, source_shape: tuple[int, ...] = ()) -> Params:
        blank = PackedDocuments([[[UNKNOWN]]], len(self.vocabulary)).padded(np.zeros(1, int), 1)
        return jax.jit(self.sized_model.init)(jax.random.key(seed), *blank)["params"]

    def encoded(self, documents: Iterable[Sentences]) -> Iterator[list[list[int]]]:
        ids = self.vocabulary.word_ids()
        for sentences in documents:
            yield [[ids.get(normalised(word), UNKNOWN) for word in words] for words in sentences]

    def packed(self, documents: Iterable[Sentences]) -> PackedDocuments:
        return PackedDocuments(self.encoded(documents), len(self.vocabulary))


Member = tuple[Classifier, Params]


def read(
    members: Sequence[Member], documents: PackedDocuments, devices: Devices
) -> Iterator[tuple[Int[np.ndarray, " batch"], Lanes, Any]]:
    """Batches of rows, by length, with the members' mean reading. Its logits are log-probabilities."""
    reader = _compiled(tuple(each.sized_model for each, _ in members), members[0][0].precision, devices)
    sizes = 1 << np.ceil(np.log2(documents.lanes)).astype(int)
    for lanes in np.unique(sizes).tolist():
        rows = np.flatnonzero(sizes == lanes)
        size = devices.batch_size(len(rows), max(_LANES_AT_ONCE // lanes, 1))
        for own in np.pad(rows, (0, -len(rows) % size), constant_values=EMPTY).reshape(-1, size):
            batch = documents.padded(own, lanes)
            share = devices.split(jax.tree.map(devices.share, batch))
            yield own[own != EMPTY], batch, devices.gather(reader([weights for _, weights in members], share))


@functools.lru_cache(8)
def _compiled(models: tuple[HAN, ...], precision: str, devices: Devices) -> Callable[[Any, Lanes], Reading]:
    def reading(model: HAN, weights: Params, batch: Lanes) -> Reading:
        apply: Any = functools.partial(model.apply, {"params": weights})
        count, parts = len(batch.words), max(batch.words.shape[1] // _LANES_AT_ONCE, 1)

        def divided(leaf: Array) -> Array:
            return leaf.reshape(count, parts, -1, leaf.shape[-1]).swapaxes(0, 1)

        outputs = jax.lax.map(
            lambda part: apply(*part, method="read_words"), (divided(batch.words), divided(batch.lengths))
        )
        vectors, word_attention = (leaf.swapaxes(0, 1).reshape(count, -1, leaf.shape[-1]) for leaf in outputs)
        logits, sentence_attention = apply(vectors, batch.order, method="read_sentences")
        return Reading(jax.nn.log_softmax(logits), sentence_attention, word_attention)

    def mean_reading(weights: list[Params], batch: Lanes) -> Reading:
        with use_precision(precision):
            readings = [reading(*member, batch) for member in zip(models, weights, strict=True)]
        logits, *attentions = map(jnp.stack, zip(*readings, strict=True))
        return Reading(jax.nn.logsumexp(logits, 0, 1 / len(models)), *(each.mean(0) for each in attentions))

    return devices.map_examples(mean_reading)
