"""Keeps `lax.cond` and `lax.switch` cheap under `vmap`, which runs every branch if the index is batched."""

import jax
from jaxtyping import Array, Shaped


@jax.custom_batching.custom_vmap
def largest_under_vmap(branch: Shaped[Array, ""]) -> Shaped[Array, ""]:
    """Returns `branch`, or under `vmap` the batch's largest. Later branches must cover the earlier ones."""
    return branch


largest_under_vmap.def_vmap(lambda size, is_batched, branches: (largest_under_vmap(branches.max()), False))
