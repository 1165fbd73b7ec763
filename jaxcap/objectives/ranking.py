"""The margin ranking loss of Karpathy and Fei-Fei (2015), in both directions."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def ranking_losses(
    scores: Float[Array, "images images captions"], real: Bool[Array, "images captions"], margin: float
) -> Float[Array, "images captions"]:
    """Returns, for each true pair, the summed hinges against all other images and all of their captions.

    `scores[i, j, c]` is that of image `i` with caption `c` of image `j`.
    """
    true = jnp.diagonal(scores).T
    rivals = ~jnp.eye(len(scores), dtype=bool)[..., None]
    other_images = jnp.maximum(scores - true + margin, 0) * (rivals & real.any(1)[:, None, None])
    other_captions = (
        jnp.maximum(scores[:, None] - true[..., None, None] + margin, 0) * (rivals & real)[:, None]
    )
    return real * (other_images.sum(0) + other_captions.sum((2, 3)))
