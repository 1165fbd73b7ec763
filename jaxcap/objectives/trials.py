"""What the reward objectives share: sampled and greedy sentences, rolled out together and scored."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxcap.decoding.rollout import Chooser, greedy, rollout, side_by_side
from jaxcap.nn import noise
from jaxcap.nn.bound import Bound, Record, repeat_state
from jaxcap.objectives.likelihood import Tallies
from jaxcap.tokens import END, PAD


class Judge(NamedTuple):
    """How one batch's sentences are rolled out and scored."""

    reward: Callable[[Int[Array, "samples time"], Int[Array, "references length"]], Float[Array, " samples"]]
    references: Int[Array, "sources references length"]
    """All PAD for a source that only fills the batch."""
    dangles: Bool[Array, " vocabulary"] | None
    """The tokens that leave a sentence unfinished, if the language has such a list."""
    max_length: int
    banned: Sequence[int] = ()
    """What the greedy sentence may not hold, as in prediction."""

    @property
    def is_real(self) -> Bool[Array, " sources"]:
        return (self.references != PAD).any((1, 2))


class Trials(NamedTuple):
    samples: Int[Array, "time sources samples"]
    rewards: Float[Array, "sources samples"]
    greedy: Int[Array, "time sources"]
    greedy_reward: Float[Array, " sources"]
    record: Record
    """Of the samples, so that their gradient need not run the model forward again."""


def run_trials(
    model: Bound,
    memory: Any,
    state: Any,
    seeds: UInt32[Array, "sources samples"],
    choose: Chooser,
    judge: Judge,
) -> Trials:
    """`choose` makes the samples, under the dropout of `seeds`. The greedy sentence has no dropout."""
    count = seeds.shape[1]
    seeds = jnp.pad(seeds, ((0, 0), (0, 1)), constant_values=noise.QUIET)
    state = repeat_state(state, count + 1)
    advance, first = model.recording_stepper(seeds, memory, state, judge.max_length, count)
    both = side_by_side(choose, count, greedy(judge.banned))
    tokens, _, (_, record) = rollout(advance, memory, first, both, judge.max_length)
    rewards = jax.vmap(judge.reward)(jnp.moveaxis(tokens, 0, -1), judge.references)
    return Trials(tokens[..., :count], rewards[:, :count], tokens[..., count], rewards[:, count], record)


def describe(trials: Trials, judge: Judge, counted: Bool[Array, "sources samples"]) -> Tallies:
    """The rewards, and the greedy sentences' length and dangling endings."""
    real = judge.is_real
    lengths = ((trials.greedy != PAD) & (trials.greedy != END)).sum(0)
    tallies = {
        "reward_sampled": ((counted * trials.rewards).sum(), counted.sum()),
        "reward_greedy": ((real * trials.greedy_reward).sum(), real.sum()),
        "length": ((real * lengths).sum(), real.sum()),
    }
    if judge.dangles is not None:
        last = jnp.take_along_axis(trials.greedy, jnp.maximum(lengths - 1, 0)[None], 0)[0]
        tallies["dangling"] = (100 * (real & judge.dangles[last]).sum(), real.sum())
    return tallies
