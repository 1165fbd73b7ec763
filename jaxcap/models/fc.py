"""The FC captioner (Rennie et al. 2017): a maxout LSTM that reads the pooled image once, before any word."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxcap.nn.attention import masked_mean
from jaxcap.nn.cells import LSTMState, maxout_lstm
from jaxcap.nn.decoder import Decoder, Readout
from jaxcap.nn.linear import Linear
from jaxcap.settings import setting


class FC(Decoder):
    width: int = setting(512, "LSTM units", least=1)
    embedding_width: int = setting(512, "width of the embeddings of words and of the image", least=1)

    def setup(self) -> None:
        self.to_embedding = Linear(self.embedding_width)
        self.embedding = nn.Embed(self.vocabulary_size, self.embedding_width)
        self.from_input = Linear(5 * self.width)
        self.from_hidden = Linear(5 * self.width, use_bias=False)
        self.to_words = Linear(self.vocabulary_size)

    def encode(
        self, source: Float[Array, "sources positions channels"], mask: Bool[Array, "sources positions"]
    ) -> tuple[None, LSTMState]:
        image = self.drop(self.to_embedding(masked_mean(source, mask)), "image")
        return None, maxout_lstm(self.from_input(image), jnp.zeros((len(source), self.width)))

    def embed(
        self, tokens: Int[Array, "time sources sentences"]
    ) -> Float[Array, "time sources sentences gates"]:
        # Scaled to unit variance, like the other inputs of the gates.
        return self.from_input(self.drop(self.embedding(tokens) * self.embedding_width**0.5, "word"))

    def step(
        self, memory: None, state: LSTMState, x: Float[Array, "sources sentences gates"]
    ) -> tuple[LSTMState, Float[Array, "sources sentences width"]]:
        state = maxout_lstm(x + self.from_hidden(state.hidden), state.cell)
        return state, state.hidden

    def readout(self, memory: None, outputs: Float[Array, "time sources sentences width"]) -> Readout:
        return Readout(self.drop(outputs, "output"))

    def logits(self, features: Float[Array, "tokens width"]) -> Float[Array, "tokens vocabulary"]:
        return self.to_words(features)
