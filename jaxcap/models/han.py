"""The Hierarchical Attention Network (Yang et al. 2016): words make sentences, and sentences a document."""

from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxcap.nn import noise
from jaxcap.nn.cells import CELL_HELP, Cell, CellKind
from jaxcap.nn.linear import Linear
from jaxcap.nn.recurrent import Recurrent
from jaxcap.settings import setting
from jaxcap.tokens import IMPOSSIBLE, PAD, UNKNOWN

Seeds = UInt32[Array, " documents"] | None
"""For dropout. None outside training."""


class Reading(NamedTuple):
    logits: Float[Array, "documents classes"]
    sentence_attention: Float[Array, "documents sentences"]
    word_attention: Float[Array, "documents lanes time"]


class Level(nn.Module):
    """A bidirectional GRU and attention. A row may hold several sequences, end to end, which never mix."""

    cell: Cell

    @nn.compact
    def __call__(
        self, x: Float[Array, "rows time inputs"], lengths: Int[Array, "rows sequences"]
    ) -> tuple[Float[Array, "rows sequences 2*width"], Float[Array, "rows time"]]:
        """Each sequence's vector, and each place's weight in its own sequence."""
        times, ends = jnp.arange(x.shape[1]), lengths.cumsum(1)[..., None]
        starts = ends - lengths[..., None]
        holds: Bool[Array, "rows sequences time"] = (starts <= times) & (times < ends)
        ahead, _ = Recurrent(self.cell, name="forward")(x, holds.any(1), (times == starts).any(1))
        behind, _ = Recurrent(self.cell, True, name="backward")(x, holds.any(1), (times == ends - 1).any(1))
        states = jnp.concatenate([ahead, behind], -1)
        width = states.shape[-1]
        context = self.param("context", nn.initializers.normal(width**-0.5), (width,))
        scores = (jnp.tanh(Linear(width, name="to_keys")(states)) * context).sum(-1)
        weights = jax.nn.softmax(jnp.where(holds, scores[:, None], IMPOSSIBLE)) * holds
        return weights @ states, weights.sum(1)


class HAN(nn.Module, kw_only=True):
    """It reads documents as `jaxcap.data.documents.lanes` packs them."""

    task: ClassVar[str] = "classification"
    cell: CellKind = setting("gru", CELL_HELP)
    width: int = setting(50, "units each way, for words and for sentences", least=1)
    embedding_width: int = setting(200, "width of the word vectors", least=1)
    embedding_rate: float = setting(0.05, "their learning rate, as a share of the others'", least=0)
    dropout: float = setting(0.4, "share of units dropped in training", least=0, below=1)
    word_dropout: float = setting(0.2, "share of words read as unknown in training", least=0, below=1)
    vocabulary_size: int = setting(0, hidden=True)
    classes: int = setting(0, hidden=True)

    def setup(self) -> None:
        self.embedding = nn.Embed(self.vocabulary_size, self.embedding_width)
        self.words, self.sentences = (Level(Cell(self.cell, self.width)) for _ in range(2))
        self.to_classes = Linear(self.classes)

    def __call__(
        self,
        words: Int[Array, "documents lanes time"],
        lengths: Int[Array, "documents lanes slots"],
        order: Int[Array, "documents sentences"],
        seeds: Seeds = None,
    ) -> Reading:
        vectors, word_attention = self.read_words(words, lengths, seeds)
        return Reading(*self.read_sentences(vectors, order, seeds), word_attention)

    def read_words(
        self,
        words: Int[Array, "documents lanes time"],
        lengths: Int[Array, "documents lanes slots"],
        seeds: Seeds = None,
    ) -> tuple[Float[Array, "documents places width"], Float[Array, "documents lanes time"]]:
        """A vector for each slot of each lane, and the words' attention."""
        if seeds is not None and self.word_dropout:
            is_hidden = noise.uniform(seeds, "words", words.shape[1:]) < self.word_dropout
            words = jnp.where(is_hidden & (words != PAD), UNKNOWN, words)
        x = self.drop(self.embedding(words) * self.embedding_width**0.5, seeds, "embedding")
        vectors, weights = self.words(x.reshape(-1, *x.shape[2:]), lengths.reshape(-1, lengths.shape[-1]))
        return vectors.reshape(len(words), -1, vectors.shape[-1]), weights.reshape(words.shape)

    def read_sentences(
        self,
        vectors: Float[Array, "documents places width"],
        order: Int[Array, "documents sentences"],
        seeds: Seeds = None,
    ) -> tuple[Float[Array, "documents classes"], Float[Array, "documents sentences"]]:
        x = self.drop(jnp.take_along_axis(vectors, jnp.maximum(order, 0)[..., None], 1), seeds, "sentences")
        document, weights = self.sentences(x, (order >= 0).sum(1, keepdims=True))
        return self.to_classes(self.drop(document[:, 0], seeds, "document")), weights

    def drop(
        self, x: Float[Array, "documents ..."], seeds: Seeds, site: str
    ) -> Float[Array, "documents ..."]:
        return x if seeds is None or not self.dropout else noise.dropout(x, self.dropout, seeds, site)
