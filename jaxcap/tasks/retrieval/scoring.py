"""Scoring every image against every sentence."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxcap.config import LONGEST_SENTENCE
from jaxcap.data.batching import EMPTY, Ragged
from jaxcap.errors import JaxcapError
from jaxcap.metrics.retrieval import retrieval_scores
from jaxcap.metrics.words import split_words
from jaxcap.models.alignment import pair_scores
from jaxcap.nn.precision import use_precision
from jaxcap.tasks.captioning.dataset import Split
from jaxcap.tasks.writing.searching import Member
from jaxcap.tasks.writing.writer import Writer, standardised
from jaxcap.training.devices import Devices

MOST_IMAGES = 10_000
MOST_PAIRS = 600_000_000
_IMAGES_AT_ONCE, _SENTENCES_AT_ONCE = 32, 128


class RetrievalScorer:
    def __init__(self, split: Split, devices: Devices) -> None:
        self.split, self.devices = split, devices
        self.sentences = [text for image in split.images for text in image.captions]
        check_size(len(split), len(self.sentences))

    def results(self, members: Sequence[Member], *, spice: bool = False) -> dict[str, float]:
        if spice:
            raise JaxcapError("SPICE scores captions, and a retrieval run writes none.")
        owners = np.repeat(np.arange(len(self.split)), [len(image.captions) for image in self.split.images])
        return retrieval_scores(
            score_table(members[0], len(self.split), self.sentences, self.devices), owners
        )

    validate = results


def check_size(images: int, sentences: int) -> None:
    if images > MOST_IMAGES or images * sentences > MOST_PAIRS:
        raise JaxcapError(
            f"Ranking {images:,} images against {sentences:,} sentences is over the limit of {MOST_IMAGES:,} "
            f"images and {MOST_PAIRS:,} pairs. Use fewer; for COCO, Karpathy's splits."
        )


def encoded(writer: Writer, sentence: str) -> list[int]:
    return writer.vocabulary.encode(" ".join(split_words(sentence, writer.language)))[:LONGEST_SENTENCE]


def score_table(
    member: Member, images: int, sentences: Sequence[str], devices: Devices
) -> Float[np.ndarray, "images sentences"]:
    writer = member.writer
    model = writer.sized_model
    embed, score = _compiled(model, writer.precision, devices)
    shared, size = (
        (member.weights, devices.replicate(writer.scaling)),
        devices.batch_size(images, _IMAGES_AT_ONCE),
    )
    blocks = (np.minimum(np.arange(start, start + size), images - 1) for start in range(0, images, size))
    regions = [
        devices.gather(embed(shared, devices.split(member.sources_of(devices.share(b))))) for b in blocks
    ]
    shared = member.weights, devices.replicate(np.stack(regions))

    tokens = Ragged([encoded(writer, sentence) for sentence in sentences])
    size = devices.batch_size(len(sentences), _SENTENCES_AT_ONCE)
    order, table = np.argsort(tokens.lengths[:-1]), np.empty((images, len(sentences)), np.float32)
    for own in np.split(order, range(size, len(order), size)):
        rows = devices.share(np.pad(own, (0, size - len(own)), constant_values=EMPTY))
        length = max(-(-tokens.lengths[own].max() // 8) * 8, 8)  # so that few shapes are compiled
        table[:, own] = devices.gather(score(shared, devices.split(tokens.padded(rows, length))))[
            : len(own), :images
        ].T
    if not np.isfinite(table).all():
        raise JaxcapError(
            "The model's scores are NaN or inf. Lower --train.learning_rate, in a new --workdir."
        )
    return table


@functools.lru_cache(maxsize=4)
def _compiled(model: Any, precision: str, devices: Devices) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def embed(shared: Any, features: Array) -> Array:
        with use_precision(precision):
            return model.apply({"params": shared[0]}, standardised(features, shared[1]), method="regions")

    def score(shared: Any, tokens: Array) -> Float[Array, "sentences images"]:
        with use_precision(precision):
            words = model.apply({"params": shared[0]}, tokens, method="words")
            return jax.lax.map(lambda block: pair_scores(block, words), shared[1]).reshape(-1, len(tokens)).T

    return devices.map_examples(embed), devices.map_examples(score)
