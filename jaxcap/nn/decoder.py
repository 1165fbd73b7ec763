"""The contract that every model keeps, and that teacher forcing, sampling, beam search and SCST all use."""

from typing import Any, ClassVar, NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxcap.nn import noise
from jaxcap.settings import setting

NOISE = "noise"


class Readout(NamedTuple):
    features: Float[Array, "time sources sentences width"]
    """What `logits` projects."""
    attention: Float[Array, "time sources sentences positions"] | None = None
    extras: Any = None
    """Anything else that the model's `penalty` needs."""
    choices: Float[Array, "time sources sentences"] | None = None
    """The log-probability of what `step` drew at random, times the weight of its score-function gradient."""


class Decoder(nn.Module, kw_only=True):
    """A model is a subclass that makes its layers in `setup`, and whose fields are its `--model.*` settings.

    A source is an image or a sentence. Its sentences are its targets, samples or beams, and share one memory.
    """

    task: ClassVar[str] = "captioning"
    dropout: float = setting(0.5, "share of units dropped in training", least=0, below=1)
    vocabulary_size: int = setting(0, hidden=True)
    """Filled in from the data, and padded for the matrix unit."""

    def encode(
        self, source: Float[Array, "sources positions channels"], mask: Bool[Array, "sources positions"]
    ) -> tuple[PyTree[Array], PyTree[Float[Array, "sources ..."]]]:
        """The read-only memory, and the first state."""
        raise NotImplementedError(f"{type(self).__name__} needs an encode method")

    def embed(
        self, tokens: Int[Array, "time sources sentences"]
    ) -> PyTree[Float[Array, "time sources sentences ..."]]:
        """All the work on the previous word that needs no state. In training it covers every step at once."""
        raise NotImplementedError(f"{type(self).__name__} needs an embed method")

    def step(self, memory: Any, state: Any, x: Any) -> tuple[Any, Any]:
        """The recurrence alone: the next state, and an output.

        `x` is one time of what `embed` gave. Its arrays, the state's and the output's all start with the axes
        `sources sentences`.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a step method")

    def readout(self, memory: Any, outputs: PyTree[Float[Array, "time sources sentences ..."]]) -> Readout:
        """The work on `step`'s outputs, stacked over time, that no later step depends on."""
        raise NotImplementedError(f"{type(self).__name__} needs a readout method")

    def logits(self, features: Float[Array, "tokens width"]) -> Float[Array, "tokens vocabulary_size"]:
        """The vocabulary layer. In training it sees the real tokens, packed, and no padding."""
        raise NotImplementedError(f"{type(self).__name__} needs a logits method")

    def penalty(
        self, readout: Readout, mask: Bool[Array, "time sources sentences"]
    ) -> Float[Array, "sources sentences"]:
        """Added to each sentence's summed cross-entropy. `mask` marks its real steps."""
        return jnp.zeros(mask.shape[1:])

    def draw(self, rows: tuple[int, ...], site: str) -> Float[Array, "*rows"]:
        """Uniform in [0, 1), for each source in `encode` or sentence in `step`. Outside training, 1."""
        if not self.has_variable(NOISE, "seeds"):
            return jnp.ones(rows)
        seeds: Array = self.get_variable(NOISE, "seeds")
        return jnp.where(seeds == noise.QUIET, 1, noise.uniform(seeds, site))

    def drop(self, x: Float[Array, "*shape"], site: str) -> Float[Array, "*shape"]:
        """Dropout, in any method but `logits`. Give each place its own `site`."""
        if not self.dropout or not self.has_variable(NOISE, "seeds"):
            return x
        return noise.dropout(x, self.dropout, self.get_variable(NOISE, "seeds"), site)


class EncoderDecoder(Decoder, kw_only=True):
    """A translator. Its `encode` takes token ids, `[sources, positions]`, with END after each sentence."""

    task: ClassVar[str] = "translation"
    source_vocabulary_size: int = setting(0, hidden=True)
