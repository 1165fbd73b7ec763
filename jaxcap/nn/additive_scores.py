"""The scores `scorer . tanh(key + query)` of additive attention, for every pair of a sentence and a position.

The tanh is the largest array of a step, so the gradient computes it again rather than keep it for every step.
A CPU, and a GPU under bfloat16, find it from exponentials of the keys and the queries, which are fewer.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from jaxcap.nn.branching import largest_under_vmap
from jaxcap.nn.precision import uses_bfloat16

Keys = Float[Array, "sources positions width"]
Queries = Float[Array, "sources sentences width"]
Scorer = Float[Array, " width"]
Scores = Float[Array, "sources sentences positions"]
Gradients = tuple[Keys, Queries, Scorer]

_MOST_PARTS = 8
_LARGEST_KEY, _LARGEST_QUERY = 43.0, 30.0
"""exp(2x) fits float32 up to the first. Clipping a key there is exact while no query passes the second, since
tanh has long saturated at their difference."""
_LARGEST_ON_A_GPU = 170.0
"""exp(x / 2) fits float32 up to this. Clipping changes a tanh only if its key and query have opposite signs
and are both past 160, which takes a model that has diverged."""


@jax.custom_vjp
def additive_scores(keys: Keys, queries: Queries, scorer: Scorer) -> Scores:
    return _by_platform(_cpu_scores, _gpu_scores, plain_scores, keys, queries, scorer)


def plain_scores(keys: Keys, queries: Queries, scorer: Scorer) -> Scores:
    return (jnp.tanh(keys[:, None] + queries[:, :, None]) * scorer).sum(-1)


def _plain_gradients(keys: Keys, queries: Queries, scorer: Scorer, cotangent: Scores) -> Gradients:
    """Spells the tanh differently for each sum, since a compiler stores a value that two kernels read."""
    weights, sentences = cotangent[..., None], range(queries.shape[1])
    if len(sentences) <= _MOST_PARTS:
        to_keys: Any = sum(weights[:, n] * (1 - jnp.tanh(keys + queries[:, n, None]) ** 2) for n in sentences)
    else:
        to_keys = (weights.swapaxes(1, 2) * (1 - jnp.tanh(keys[:, :, None] + queries[:, None]) ** 2)).sum(2)
    to_queries = (weights * (1 - jnp.tanh(keys[:, None] + queries[:, :, None]) ** 2)).sum(2)
    to_scorer = (weights * jnp.tanh(-queries[:, :, None] - keys[:, None])).sum(2)
    return scorer * to_keys, scorer * to_queries, -lax.optimization_barrier(to_scorer).sum((0, 1))


def _by_platform(cpu: Callable, gpu: Callable, plain: Callable, *inputs: Array) -> Any:
    """Calls `cpu` with exp(2 keys) and exp(2 queries), if that is exact, or `gpu` with their fourth roots."""

    def on_cpu(keys: Keys, queries: Queries, *rest: Array) -> Any:
        # Outside the branches, the compiler can fuse this, and hoist the keys' part out of a scan.
        exponentials = [jnp.exp(2 * jnp.clip(x, -_LARGEST_KEY, _LARGEST_KEY)) for x in (keys, queries)]
        quick = cpu(*exponentials, *rest)
        is_inexact = largest_under_vmap(jnp.abs(queries).max() > _LARGEST_QUERY)
        return lax.cond(is_inexact, lambda: plain(keys, queries, *rest), lambda: quick)

    def on_gpu(keys: Keys, queries: Queries, *rest: Array) -> Any:
        roots = [jnp.exp(jnp.clip(x, -_LARGEST_ON_A_GPU, _LARGEST_ON_A_GPU) / 2) for x in (keys, queries)]
        return gpu(*roots, *rest)

    return lax.platform_dependent(
        *inputs, cpu=on_cpu, cuda=on_gpu if uses_bfloat16() else plain, default=plain
    )


def _tanh(keys: Keys, queries: Queries) -> Float[Array, "sources sentences positions width"]:
    """Returns tanh(key + query) from exp(2 key) and exp(2 query), at the cost of one division for a pair."""
    return 1 - 2 / (1 + keys[:, None] * queries[:, :, None])


def _tanh_of_roots(keys: Keys, queries: Queries) -> Float[Array, "sources sentences positions width"]:
    """Returns tanh(key + query) from exp(key / 2) and exp(query / 2), whose wider range spares a branch."""
    return 1 - 2 / (1 + (keys[:, None] * queries[:, :, None]) ** 4)


def _parts(*arrays_and_axes: tuple[Array, int]) -> Iterator[tuple[Array, ...]]:
    """Yields equal slices of each array. Adding their results term by term fuses, unlike a reduction."""
    size = arrays_and_axes[0][0].shape[arrays_and_axes[0][1]]
    count = max(count for count in range(1, _MOST_PARTS + 1) if size % count == 0)
    return zip(*(jnp.split(array, count, axis) for array, axis in arrays_and_axes), strict=True)


def _summed(x: Array, axis: int) -> Array:
    """Sums a few terms one by one, since a reduction would draw all before it into a slower kernel."""
    if x.shape[axis] <= _MOST_PARTS:
        return functools.reduce(jnp.add, jnp.unstack(x, axis=axis))
    return x.sum(axis)


@jax.default_matmul_precision("float32")
def _cpu_scores(keys: Keys, queries: Queries, scorer: Scorer) -> Scores:
    terms: Any = sum(_tanh(k, q) * w for k, q, w in _parts((keys, 2), (queries, 2), (scorer, 0)))
    return terms @ jnp.ones(terms.shape[-1])


@jax.default_matmul_precision("float32")
def _cpu_gradients(keys: Keys, queries: Queries, scorer: Scorer, cotangent: Scores) -> Gradients:
    weights = cotangent[..., None]
    to_keys: Any = sum(w * (1 - _tanh(keys, q) ** 2) for q, w in _parts((queries, 1), (weights, 1)))
    to_queries: Any = sum(w * (1 - _tanh(k, queries) ** 2) for k, w in _parts((keys, 1), (weights, 2)))
    # Swapped, or the compiler would see the tanh above again and store it.
    to_scorer: Any = sum(w * _tanh(q, keys) for q, w in _parts((queries, 1), (weights.swapaxes(1, 2), 2)))
    to_scorer = to_scorer.reshape(-1, len(scorer))
    return scorer * _summed(to_keys, 1), scorer * _summed(to_queries, 2), jnp.ones(len(to_scorer)) @ to_scorer


def _gpu_scores(keys: Keys, queries: Queries, scorer: Scorer) -> Scores:
    return (_tanh_of_roots(keys, queries) * scorer).sum(-1)


def _gpu_gradients(keys: Keys, queries: Queries, scorer: Scorer, cotangent: Scores) -> Gradients:
    weights = cotangent[..., None]
    to_keys: Any = sum(w * (1 - _tanh_of_roots(keys, q) ** 2) for q, w in _parts((queries, 1), (weights, 1)))
    terms = [(w, _tanh_of_roots(k, queries)) for k, w in _parts((keys, 1), (weights, 2))]
    to_queries: Any = sum(w * (1 - tanh**2) for w, tanh in terms)
    to_scorer: Any = sum(w * tanh for w, tanh in terms)
    to_scorer = lax.optimization_barrier(_summed(to_scorer, 2)).sum((0, 1))
    return scorer * _summed(to_keys, 1), scorer * _summed(to_queries, 2), to_scorer


additive_scores.defvjp(
    lambda *inputs: (additive_scores(*inputs), inputs),
    lambda inputs, cotangent: _by_platform(
        _cpu_gradients, _gpu_gradients, _plain_gradients, *inputs, cotangent
    ),
)
