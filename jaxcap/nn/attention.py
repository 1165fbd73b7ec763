"""Additive attention (Bahdanau et al. 2015), over a memory that all of a source's sentences share."""

from typing import NamedTuple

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


class Attention(nn.Module):
    """Scores are `w . tanh(W value + query)`. The caller projects the query, fused with other products."""

    width: int

    def setup(self) -> None:
        self.to_keys = Linear(self.width)
        self.scorer = self.param("scorer", nn.initializers.normal(self.width**-0.5), (self.width,))

    def remember(
        self, values: Float[Array, "sources positions channels"], mask: Bool[Array, "sources positions"]
    ) -> Memory:
        """The work that is done once for each source."""
        return Memory(self.to_keys(values), values, mask)

    def __call__(
        self, memory: Memory, query: Float[Array, "sources sentences width"]
    ) -> tuple[Float[Array, "sources sentences channels"], Float[Array, "sources sentences positions"]]:
        """The context, and the weights that mixed it."""
        scores = additive_scores(memory.keys, query, self.scorer)
        weights = jax.nn.softmax(jnp.where(memory.mask[:, None], scores, IMPOSSIBLE))
        return weights @ memory.values, weights


def masked_mean(
    values: Float[Array, "sources positions channels"], mask: Bool[Array, "sources positions"]
) -> Float[Array, "sources channels"]:
    return jnp.where(mask[..., None], values, 0).sum(1) / jnp.maximum(mask.sum(1, keepdims=True), 1)
