"""Self-critical sequence training (Rennie et al. 2017): REINFORCE against the model's own sentences."""

import jax.numpy as jnp
from jaxtyping import Array, UInt32

from jaxcap.config import SelfCritical
from jaxcap.decoding.rollout import sampled
from jaxcap.nn import noise
from jaxcap.nn.bound import Bound, Source
from jaxcap.objectives.likelihood import Tallies, weighted_cross_entropy
from jaxcap.objectives.trials import Judge, describe, run_trials
from jaxcap.tokens import PAD


def self_critical(
    settings: SelfCritical,
    model: Bound,
    source: Source,
    judge: Judge,
    seeds: UInt32[Array, " sources"],
) -> Tallies:
    """A loss whose mean gradient is minus that of a sample's expected reward."""
    memory, state = model.encode(source)  # without dropout, since the greedy sentence shares it
    seeds = noise.for_sentences(seeds, settings.samples)
    trials = run_trials(model, memory, state, seeds, sampled(seeds, settings.temperature), judge)
    if settings.baseline == "greedy":
        baseline = trials.greedy_reward[:, None]
    else:
        baseline = (trials.rewards.sum(1, keepdims=True) - trials.rewards) / (settings.samples - 1)
    counted = jnp.broadcast_to(judge.is_real[:, None], seeds.shape)
    weights = jnp.where(counted & (trials.samples != PAD), trials.rewards - baseline, 0)
    # The same seeds drop the same units, so this is the distribution that was sampled.
    features = model.teacher_force(memory, state, trials.samples, seeds, trials.record).features
    temperatures = jnp.full(weights.shape, settings.temperature)
    loss, _ = weighted_cross_entropy(
        model.logits, features, trials.samples, weights, 0, trials.record.logits, temperatures
    )
    return {"loss": (loss, counted.sum()), **describe(trials, judge, counted)}
