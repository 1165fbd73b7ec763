"""A critic's losses. The aspects' captioners are one model, with an axis added to its weights."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxcap.config import CrossEntropy
from jaxcap.decoding.rollout import greedy, rollout
from jaxcap.nn import noise
from jaxcap.nn.attention import masked_mean
from jaxcap.nn.bound import Bound, repeat_state
from jaxcap.objectives.cross_entropy import cross_entropy
from jaxcap.objectives.likelihood import Tallies
from jaxcap.tokens import PAD, UNKNOWN

Features = Float[Array, "images regions channels"]
Drafts = tuple[
    tuple[Float[Array, "images channels"], Float[Array, "images places width"]], Bool[Array, "images places"]
]
"""The source of aspect fusion, and its mask."""


def for_each(captioners: Bound, work: Callable[..., Any], *arguments: Any) -> Any:
    """`work(captioner, *arguments)` as one computation, over the weights' and arguments' first axis."""
    return jax.vmap(lambda params, *own: work(dataclasses.replace(captioners, params=params), *own))(
        captioners.params, *arguments
    )


def score_loss(predicted: Float[Array, "images aspects"], scores: Float[Array, "images aspects"]) -> Tallies:
    """The squared error. A score that was not given is NaN, and adds nothing."""
    is_given = ~jnp.isnan(scores)
    return {"loss": ((is_given * (predicted - jnp.nan_to_num(scores)) ** 2).sum(), is_given.sum())}


def aspect_loss(
    settings: CrossEntropy,
    captioners: Bound,
    source: Features,
    targets: Int[Array, "aspects time images sentences"],
    seeds: UInt32[Array, " images"],
) -> Tallies:
    """Each captioner learns its own aspect's sentences. An aspect that was not reviewed has only padding."""

    def loss(captioner: Bound, targets: Array, number: Array) -> tuple[Array, Array]:
        return cross_entropy(
            settings, captioner, source, targets, noise.derive(seeds, number), jnp.zeros(())
        )["loss"]

    totals, counts = for_each(captioners, loss, targets, jnp.arange(len(targets)))
    return {"loss": (totals.sum(), counts.sum())}


def drafted(
    captioners: Bound, source: Features, length: int
) -> tuple[Drafts, Int[Array, "images aspects length"]]:
    """What fusion reads, and the greedy sentences that it comes from. No gradient reaches the captioners."""

    def draft(captioner: Bound) -> tuple[Array, Array]:
        memory, state = captioner.encode(source)
        tokens = rollout(captioner.stepper(), memory, repeat_state(state, 1), greedy((UNKNOWN,)), length)[0]
        return tokens[..., 0], captioner.teacher_force(memory, state, tokens).features[:, :, 0]

    tokens, states = (jnp.moveaxis(part, 2, 0) for part in jax.lax.stop_gradient(for_each(captioners, draft)))
    image, mask = masked_mean(source, ~jnp.isnan(source[..., 0])), (tokens != PAD).reshape(len(source), -1)
    return ((image, states.reshape(*mask.shape, -1)), mask), tokens
