"""NeuralTalk's alignment model (Karpathy and Fei-Fei 2015): regions and words in one space. No decoder."""

import flax.linen as nn
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from jaxcap.nn import noise
from jaxcap.nn.attention import masked_mean
from jaxcap.nn.linear import Linear
from jaxcap.nn.precision import product
from jaxcap.settings import setting
from jaxcap.tokens import END, PAD

Regions = Float[Array, "images regions width"]
Words = Float[Array, "sentences time width"]


class Alignment(nn.Module, kw_only=True):
    width: int = setting(512, "recurrent units each way, and the width of the common space", least=1)
    embedding_width: int = setting(256, "width of the word embeddings", least=1)
    dropout: float = setting(0.2, "share of units dropped in training", least=0, below=1)
    vocabulary_size: int = setting(0, hidden=True)

    def setup(self) -> None:
        self.to_regions = Linear(self.width)
        self.embedding = nn.Embed(self.vocabulary_size, self.embedding_width)
        self.from_word = Linear(self.width)
        # Small, since nothing else keeps a ReLU recurrence from growing.
        self.recurrences = self.param(
            "recurrences", nn.initializers.orthogonal(0.5), (2, self.width, self.width)
        )
        self.biases = self.param("biases", nn.initializers.zeros, (2, self.width))
        self.to_words = Linear(self.width)

    def __call__(
        self, source: Float[Array, "images cells channels"], tokens: Int[Array, "sentences time"]
    ) -> Float[Array, "images sentences"]:
        return pair_scores(self.regions(source), self.words(tokens))

    def regions(
        self, source: Float[Array, "images cells channels"], seeds: UInt32[Array, " images"] | None = None
    ) -> Regions:
        """Each cell, and last the whole image. Padding (NaN) repeats that, and so changes no maximum."""
        mask = ~jnp.isnan(source[..., 0])
        whole = masked_mean(source, mask)[:, None]
        every = jnp.concatenate([jnp.where(mask[..., None], source, whole), whole], 1)
        return (
            self.to_regions(self._drop(every, seeds, "regions")) / self.width
        )  # so that scores start near 0

    def words(
        self, tokens: Int[Array, "sentences time"], seeds: UInt32[Array, " sentences"] | None = None
    ) -> Words:
        """Zero from END on."""
        real = ((tokens != PAD) & (tokens != END)).T[..., None]
        embedded = self._drop(self.embedding(tokens) * self.embedding_width**0.5, seeds, "word")
        inputs = nn.relu(self.from_word(embedded)).swapaxes(0, 1)

        def states(way: int) -> Float[Array, "time sentences width"]:
            matrix, bias = self.recurrences[way], self.biases[way]

            def step(hidden: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
                hidden = now[1] * nn.relu(now[0] + product(hidden, matrix) + bias)
                return hidden, hidden

            return lax.scan(step, jnp.zeros_like(inputs[0]), (inputs, real), reverse=bool(way))[1]

        both = self._drop((states(0) + states(1)).swapaxes(0, 1), seeds, "states")
        return real.swapaxes(0, 1) * nn.relu(self.to_words(both))

    def _drop(self, x: Array, seeds: Array | None, site: str) -> Array:
        return x if seeds is None or not self.dropout else noise.dropout(x, self.dropout, seeds, site)


def matches(regions: Regions, words: Words) -> Float[Array, "images regions sentences time"]:
    dots = product(regions, words.reshape(-1, words.shape[-1]).T)
    return dots.reshape(*regions.shape[:2], *words.shape[:2])


def pair_scores(regions: Regions, words: Words) -> Float[Array, "images sentences"]:
    """Each word counts with its best region."""
    return matches(regions, words).max(1).sum(-1)
