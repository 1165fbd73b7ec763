"""Recurrent cells. They hold no weights: a model fuses its products into one set of gates and passes that."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

FORGET_BIAS = 1.0
"""Added to the forget gate, so that an untrained cell remembers."""


class LSTMState(NamedTuple):
    hidden: Float[Array, "*rows width"]
    cell: Float[Array, "*rows width"]


def lstm(gates: Float[Array, "*rows 4*width"], cell: Float[Array, "*rows width"]) -> LSTMState:
    """`gates` holds the input, forget and output gates and then the candidate, before their activations."""
    entry, forget, output, candidate = jnp.split(gates, 4, axis=-1)
    return _advance(entry, forget, output, jnp.tanh(candidate), cell)


def maxout_lstm(gates: Float[Array, "*rows 5*width"], cell: Float[Array, "*rows width"]) -> LSTMState:
    """As `lstm`, but the candidate is the larger of the last two parts (Rennie et al. 2017)."""
    entry, forget, output, first, second = jnp.split(gates, 5, axis=-1)
    return _advance(entry, forget, output, jnp.maximum(first, second), cell)


def _advance(entry: Array, forget: Array, output: Array, candidate: Array, cell: Array) -> LSTMState:
    cell = jax.nn.sigmoid(forget + FORGET_BIAS) * cell + jax.nn.sigmoid(entry) * candidate
    return LSTMState(jax.nn.sigmoid(output) * jnp.tanh(cell), cell)
