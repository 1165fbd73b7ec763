"""An LSTM that attends with its new state, and adds what it sees to the output."""

import flax.linen as nn
import jax.numpy as jnp

import jaxcap
from jaxcap import Linear


class Glance(jaxcap.Decoder):
    width: int = jaxcap.setting(256, "LSTM units", least=1)

    def setup(self):
        self.to_regions = Linear(self.width)
        self.attention = jaxcap.Attention(self.width)
        self.embedding = nn.Embed(self.vocabulary_size, 4 * self.width)
        self.from_hidden = Linear(4 * self.width)
        self.to_words = Linear(self.vocabulary_size)

    def encode(self, source, mask):
        regions = nn.relu(self.to_regions(source))
        first = jnp.tanh(jaxcap.masked_mean(regions, mask))
        return self.attention.remember(regions, mask), jaxcap.LSTMState(first, first)

    def embed(self, tokens):
        return self.drop(self.embedding(tokens), "word")

    def step(self, memory, state, x):
        state = jaxcap.lstm(x + self.from_hidden(state.hidden), state.cell)
        context, weights = self.attention(memory, state.hidden)
        return state, (state.hidden + context, weights)

    def readout(self, memory, outputs):
        features, weights = outputs
        return jaxcap.Readout(self.drop(features, "output"), weights)

    def logits(self, features):
        return self.to_words(features)


def experiment():
    return jaxcap.Config(model=Glance())
