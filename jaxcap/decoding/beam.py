"""Beam search, written for one source and vmapped."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxcap.decoding.rollout import ban
from jaxcap.nn.bound import DecodeStep
from jaxcap.tokens import END, IMPOSSIBLE, PAD, START

_BLOCK = 64


class Beams(NamedTuple):
    """These are decoded sentences, padded after their end token, and their scores."""

    tokens: Int[Array, "*sources beams time"]
    scores: Float[Array, "*sources beams"]
    """These are summed log-probabilities; minus infinity marks an empty place."""


class _Search(NamedTuple):
    state: Any
    parents: Int[Array, "*sources beams"]
    """Each live beam continues this row of the state. Reordered as it is read, the state is copied less."""
    live: Beams
    ended: Beams


def beam_search(
    step_fn: DecodeStep,
    memory: Any,
    state: Any,
    *,
    beam_size: int,
    max_length: int,
    n_best: int = 1,
    length_penalty: float = 0,
    banned: Sequence[int] = (),
    allow_empty: bool = True,
) -> Beams:
    """Returns each source's `n_best` sentences, ranked by `score / length ** length_penalty`.

    `state` has one entry for each source. Each step keeps the `beam_size` likeliest extensions and sets aside
    those that end, so a beam of 1 is greedy. Unfinished sentences fill any places that ended ones do not.
    """

    def rank(beams: Beams) -> Float[Array, " beams"]:
        return beams.scores / jnp.maximum((beams.tokens != PAD).sum(-1), 1) ** length_penalty

    def can_improve(live: Beams, ended: Beams) -> Bool[Array, ""]:
        # A score can only fall, so the most that a live beam can hope for is to keep it to the full length.
        return live.scores.max() / max_length**length_penalty > rank(ended)[-1]

    def extend(time: Int[Array, ""], memory: Any, search: _Search) -> _Search:
        state, parents, live, ended = search
        state = jax.tree.map(lambda leaf: leaf.at[:, parents].get(mode="promise_in_bounds"), state)
        previous = jnp.where(time == 0, START, live.tokens[:, time - 1])
        state, (logits,) = step_fn(jax.tree.map(lambda leaf: leaf[None], memory), state, previous[None], time)
        too_soon = (time == 0) & (not allow_empty) & (jnp.arange(logits.shape[-1]) == END)
        allowed = jnp.where(too_soon, IMPOSSIBLE, ban(logits, banned))
        scores, parents, words = _best_extensions(live.scores - jax.nn.logsumexp(logits, -1), allowed)
        tokens = live.tokens[parents].at[:, time].set(words)
        ended = _joined(ended, Beams(tokens, jnp.where(words == END, scores, -jnp.inf)))
        return _Search(
            state,
            parents,
            Beams(tokens, jnp.where(words == END, -jnp.inf, scores)),
            _best(ended, rank(ended), n_best),
        )

    def start(state: Any) -> _Search:
        state = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (1, beam_size, *leaf.shape)), state)
        live = _empty(beam_size, max_length)
        live = live._replace(scores=live.scores.at[0].set(0))
        return _Search(state, jnp.arange(beam_size), live, _empty(n_best, max_length))

    def finish(live: Beams, ended: Beams) -> Beams:
        both = _joined(ended, live)  # each is in order already
        merit = jnp.where(both.scores > -jnp.inf, -jnp.arange(n_best + beam_size), -jnp.inf)
        return _best(both, merit, n_best)

    # A source that cannot improve goes on with the rest. That changes nothing, and spares copying its state.
    _, last = lax.while_loop(
        lambda carry: (carry[0] < max_length) & jax.vmap(can_improve)(carry[1].live, carry[1].ended).any(),
        lambda carry: (carry[0] + 1, jax.vmap(extend, (None, 0, 0))(carry[0], memory, carry[1])),
        (jnp.int32(0), jax.vmap(start)(state)),
    )
    return jax.vmap(finish)(last.live, last.ended)


def _best_extensions(
    offsets: Float[Array, " beams"], logits: Float[Array, "beams vocabulary"]
) -> tuple[Float[Array, " beams"], Int[Array, " beams"], Int[Array, " beams"]]:
    """Returns the largest sums of an offset and a logit, and the beam and the word of each.

    They lie in the blocks of words with the largest maxima, so the slow `top_k` sees few numbers.
    """
    beams = len(offsets)
    padded = jnp.pad(logits, ((0, 0), (0, -logits.shape[-1] % _BLOCK)), constant_values=IMPOSSIBLE)
    blocks = padded.reshape(beams, -1, _BLOCK)
    _, picks = lax.top_k((offsets[:, None] + blocks.max(-1)).ravel(), beams)
    parents, places = jnp.divmod(picks, blocks.shape[1])
    near = blocks[parents, places]
    scores, picks = lax.top_k(
        jnp.where(near > IMPOSSIBLE / 2, offsets[parents, None] + near, -jnp.inf).ravel(), beams
    )
    return scores, parents[picks // _BLOCK], places[picks // _BLOCK] * _BLOCK + picks % _BLOCK


def _empty(count: int, max_length: int) -> Beams:
    return Beams(jnp.full((count, max_length), PAD, jnp.int32), jnp.full(count, -jnp.inf, jnp.float32))


def _joined(first: Beams, second: Beams) -> Beams:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), first, second)


def _best(beams: Beams, merit: Float[Array, " beams"], count: int) -> Beams:
    _, picks = lax.top_k(merit, count)
    return Beams(beams.tokens[picks], beams.scores[picks])
