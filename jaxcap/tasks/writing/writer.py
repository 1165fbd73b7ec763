"""A model with its vocabulary and feature scaling."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Float16

from jaxcap.config import VocabularySettings
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.errors import JaxcapError
from jaxcap.metrics.words import DANGLING_WORDS, is_english, join_words
from jaxcap.nn.bound import Bound, blank_source, for_vocabulary, initial_params
from jaxcap.nn.decoder import Decoder, Readout
from jaxcap.nn.linear import Params

TUNED_ENCODER = "image_encoder"
"""Where a fine-tuning stage keeps the encoder's weights, beside the model's layers."""
_FEW_SENTENCES, _MANY_SENTENCES = 2_000, 200_000
Features = Float16[np.ndarray, "images regions channels"]
Scaling = dict[str, Float[np.ndarray, " channels"]]


def measure_scaling(chunks: Iterator[Features]) -> Scaling:
    """What standardises each channel."""
    rows = (chunk[~np.isnan(chunk[..., 0])] for chunk in chunks)
    moments = [
        (len(own), own.mean(0, np.float64), np.square(own, dtype=np.float32).mean(0, np.float64))
        for own in rows
    ]
    counts, means, squares = zip(*moments, strict=True)
    mean = np.average(means, 0, counts)
    spread = np.sqrt(np.maximum(np.average(squares, 0, counts) - mean**2, 0))
    # The floor keeps a channel that was nearly dead in training from exploding on a new photograph.
    scale = 1 / np.maximum(spread, max(0.1 * spread.mean(), 1e-3))
    return {"mean": mean.astype(np.float32), "scale": scale.astype(np.float32)}


def standardised(
    features: Float16[Array, "images regions channels"], scaling: Scaling
) -> Float[Array, "images regions channels"]:
    """Tokens have no scaling, and pass as they are."""
    return (features.astype(jnp.float32) - scaling["mean"]) * scaling["scale"] if scaling else features


def build_vocabulary(sentences: Sequence[str], settings: VocabularySettings) -> Vocabulary:
    min_count = settings.min_count or (1 if len(sentences) < _FEW_SENTENCES else 5)
    subwords = 4_000 if len(sentences) < _MANY_SENTENCES else 16_000
    size = settings.size or (30_000 if settings.kind == "word" else subwords)
    return Vocabulary.build(sentences, kind=settings.kind, min_count=min_count, size=size)


@dataclasses.dataclass(frozen=True)
class Writer:
    """A captioner, and the base of a translator. Retrieval uses it with a model that decodes nothing."""

    model: Decoder
    vocabulary: Vocabulary
    scaling: Scaling
    language: str
    precision: str

    @property
    def sized_model(self) -> Any:
        return for_vocabulary(self.model, len(self.vocabulary))

    @property
    def vocabulary_files(self) -> list[bytes]:
        return [self.vocabulary.to_bytes()]

    def text(self, ids: Sequence[int]) -> str:
        return join_words(self.vocabulary.decode(ids).split(), self.language)

    def dangling_tokens(self) -> Bool[np.ndarray, " vocabulary"] | None:
        pieces = self.vocabulary.pieces(range(len(self.vocabulary)))
        return np.array([piece in DANGLING_WORDS for piece in pieces]) if is_english(self.language) else None

    def bind(self, weights: Params) -> Bound:
        return Bound(self.sized_model, weights, len(self.vocabulary))

    def first_weights(self, seed: int, source_shape: tuple[int, ...]) -> Params:
        model = self.sized_model
        if not isinstance(model, Decoder):
            blanks = blank_source(source_shape), jnp.zeros((1, 1), jnp.int32)
            return jax.jit(model.init)(jax.random.key(seed), *blanks)["params"]
        return jax.jit(lambda key: initial_params(model, key, source_shape))(jax.random.key(seed))

    def check_fit(self, weights: Params, source_shape: tuple[int, ...], folder: Path) -> None:
        expected = jax.eval_shape(lambda: self.first_weights(0, source_shape))
        if jax.tree.map(lambda leaf: leaf.shape, expected) != jax.tree.map(np.shape, weights):
            raise JaxcapError(f"The weights in {folder} do not fit the model that its config.json describes.")

    def readout_shapes(self, source_shape: tuple[int, ...]) -> Readout:
        def readout() -> Readout:
            model = self.bind(self.first_weights(0, source_shape))
            memory, state = model.encode(blank_source(source_shape))
            return model.teacher_force(memory, state, jnp.zeros((1, 1, 1), jnp.int32))

        return jax.eval_shape(readout)
