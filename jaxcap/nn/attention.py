"""Additive attention (Bahdanau et al. 2015), over a memory that all of a source's sentences share."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxcap.nn.additive_scores import additive_scores
from jaxcap.nn.linear import Linear
from jaxcap.tokens import IMPOSSIBLE


class Memory(NamedTuple):
    keys: Float[Array, "sources positions width"]
    values: Float[Array, "sources positions channels"]
    mask: Bool[Array, "sources positions"]
    extras: Any = None
    """These are anything else that a model keeps for each source."""


class Attention(nn.Module):
    """This scores each value by `w . tanh(W value + query)`. The caller projects the query."""

    width: int

    def setup(self) -> None:
        self.to_keys = Linear(self.width)
        self.scorer = self.param("scorer", nn.initializers.normal(self.width**-0.5), (self.width,))

    def remember(
        self, values: Float[Array, "sources positions channels"], mask: Bool[Array, "sources positions"]
    ) -> Memory:
        """Projects the values to keys, which is done once for each source."""
        return Memory(self.to_keys(values), values, mask)

    def __call__(
        self, memory: Memory, query: Float[Array, "sources sentences width"]
    ) -> tuple[Float[Array, "sources sentences channels"], Float[Array, "sources sentences positions"]]:
        """Returns the context, and the weights that mixed it."""
        weights = self.weights(memory, query)
        return weights @ memory.values, weights

    def weights(
        self, memory: Memory, query: Float[Array, "sources sentences width"]
    ) -> Float[Array, "sources sentences positions"]:
        return jax.nn.softmax(self.scores(memory, query))

    def scores(
        self, memory: Memory, query: Float[Array, "sources sentences width"]
    ) -> Float[Array, "sources sentences positions"]:
        return jnp.where(memory.mask[:, None], additive_scores(memory.keys, query, self.scorer), IMPOSSIBLE)


def masked_mean(
    values: Float[Array, "sources positions channels"], mask: Bool[Array, "sources positions"]
) -> Float[Array, "sources channels"]:
    return jnp.where(mask[..., None], values, 0).sum(1) / jnp.maximum(mask.sum(1, keepdims=True), 1)
