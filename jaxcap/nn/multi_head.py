"""Multi-head attention (Vaswani et al. 2017): over a source, over a whole sentence, and over a cache."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from jaxcap.tokens import IMPOSSIBLE


class KeysAndValues(NamedTuple):
    keys: Float[Array, "*rows heads head_width positions"]
    """These are kept transposed, or each step of decoding would transpose them all again."""
    values: Float[Array, "*rows heads positions head_width"]

    @classmethod
    def split(cls, both: Float[Array, "*rows positions 2*width"], heads: int) -> "KeysAndValues":
        keys, values = (_by_head(half, heads) for half in jnp.split(both, 2, -1))
        return cls(keys.mT, values)


def attend(
    queries: Float[Array, "*rows queries width"],
    seen: KeysAndValues,
    mask: Bool[Array, "*#rows #queries positions"],
) -> tuple[Float[Array, "*rows queries width"], Float[Array, "*rows queries positions"]]:
    """Returns softmax(Q Kᵀ / √d) V with the heads side by side, and the mean of their weights."""
    *_, heads, _, head_width = seen.values.shape
    scores = (_by_head(queries, heads) @ seen.keys).astype(jnp.float32) * head_width**-0.5
    weights = jax.nn.softmax(jnp.where(mask[..., None, :, :], scores, IMPOSSIBLE))
    context = weights.astype(seen.values.dtype) @ seen.values
    return context.swapaxes(-2, -3).reshape(queries.shape), weights.mean(-3)


def attend_to_cache(
    query: Float[Array, "*rows width"],
    new: Float[Array, "*rows 2*width"],
    cache: KeysAndValues,
    time: Int[Array, "*rows"],
) -> tuple[Float[Array, "*rows width"], KeysAndValues]:
    """Writes one token's key and value into the cache, and attends over it up to that token."""
    *_, heads, positions, _ = cache.values.shape
    ahead = jnp.arange(positions) - time[..., None, None]
    now = KeysAndValues.split(new[..., None, :], heads)
    is_now = ahead[..., None] == 0
    cache = KeysAndValues(
        jnp.where(is_now.mT, now.keys, cache.keys), jnp.where(is_now, now.values, cache.values)
    )
    return attend(query[..., None, :], cache, ahead <= 0)[0][..., 0, :], cache


def sinusoids(time: Int[Array, "*rows"], width: int) -> Float[Array, "*rows width"]:
    """Returns the position encoding, in which sines and cosines alternate."""
    pair, is_cosine = jnp.divmod(jnp.arange(width), 2)
    return jnp.sin(time[..., None] * 10_000 ** (-2 * pair / width) + is_cosine * jnp.pi / 2)


def _by_head(x: Float[Array, "*rows positions width"], heads: int) -> Array:
    return x.reshape(*x.shape[:-1], heads, -1).swapaxes(-2, -3)
