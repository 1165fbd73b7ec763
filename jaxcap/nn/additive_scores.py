"""The scores `scorer . tanh(key + query)` of additive attention, for every pair of a sentence and a position.

The tanh is the largest array of a step, so the gradient computes it again rather than keep it for every step.
An accelerator fuses the plain formula into one pass. A CPU does not, and gets a version of its own.
"""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

Keys = Float[Array, "sources positions width"]
Queries = Float[Array, "sources sentences width"]
Scorer = Float[Array, " width"]
Scores = Float[Array, "sources sentences positions"]

_MOST_PARTS = 8
_LARGEST = 43.0
"""exp(2x) stays within float32 up to here, which is far past where tanh saturates."""


@jax.custom_vjp
def additive_scores(keys: Keys, queries: Queries, scorer: Scorer) -> Scores:
    return lax.platform_dependent(keys, queries, scorer, cpu=_cpu_scores, default=plain_scores)


def plain_scores(keys: Keys, queries: Queries, scorer: Scorer) -> Scores:
    return (jnp.tanh(keys[:, None] + queries[:, :, None]) * scorer).sum(-1)


def _plain_gradients(inputs: tuple[Keys, Queries, Scorer], cotangent: Scores) -> tuple[Keys, Queries, Scorer]:
    return jax.vjp(plain_scores, *inputs)[1](cotangent)


def _exponentials(*arrays: Array) -> list[Array]:
    return [jnp.exp(2 * jnp.clip(x, -_LARGEST, _LARGEST)) for x in arrays]


def _tanh(keys: Keys, queries: Queries) -> Float[Array, "sources sentences positions width"]:
    """From `_exponentials`. That of a sum is a product, so each pair costs just one division."""
    return 1 - 2 / (1 + keys[:, None] * queries[:, :, None])


def _parts(*arrays_and_axes: tuple[Array, int]) -> Iterator[tuple[Array, ...]]:
    """Equal slices of each array. Adding their results term by term fuses, where a reduction would not."""
    size = arrays_and_axes[0][0].shape[arrays_and_axes[0][1]]
    count = max(count for count in range(1, _MOST_PARTS + 1) if size % count == 0)
    return zip(*(jnp.split(array, count, axis) for array, axis in arrays_and_axes), strict=True)


def _summed(x: Array, axis: int) -> Array:
    """Term by term if they are few: a reduction would draw all before it into its own slower kernel."""
    if x.shape[axis] <= _MOST_PARTS:
        return functools.reduce(jnp.add, jnp.unstack(x, axis=axis))
    return x.sum(axis)


@jax.default_matmul_precision("float32")
def _cpu_scores(keys: Keys, queries: Queries, scorer: Scorer) -> Scores:
    keys, queries = _exponentials(keys, queries)
    terms: Any = sum(_tanh(k, q) * w for k, q, w in _parts((keys, 2), (queries, 2), (scorer, 0)))
    return terms @ jnp.ones(terms.shape[-1])


@jax.default_matmul_precision("float32")
def _cpu_gradients(inputs: tuple[Keys, Queries, Scorer], cotangent: Scores) -> tuple[Keys, Queries, Scorer]:
    keys, queries, scorer = *_exponentials(*inputs[:2]), inputs[2]
    weights = cotangent[..., None]
    to_keys: Any = sum(w * (1 - _tanh(keys, q) ** 2) for q, w in _parts((queries, 1), (weights, 1)))
    to_queries: Any = sum(w * (1 - _tanh(k, queries) ** 2) for k, w in _parts((keys, 1), (weights, 2)))
    # Swapped, or the compiler would see the tanh above again and store it.
    to_scorer: Any = sum(w * _tanh(q, keys) for q, w in _parts((queries, 1), (weights.swapaxes(1, 2), 2)))
    to_scorer = to_scorer.reshape(-1, len(scorer))
    return scorer * _summed(to_keys, 1), scorer * _summed(to_queries, 2), jnp.ones(len(to_scorer)) @ to_scorer


additive_scores.defvjp(
    lambda *inputs: (additive_scores(*inputs), inputs),
    lambda *both: lax.platform_dependent(*both, cpu=_cpu_gradients, default=_plain_gradients),
)
