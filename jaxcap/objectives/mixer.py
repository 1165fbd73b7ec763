"""MIXER (Ranzato et al. 2016): a taught prefix under cross-entropy, and a sampled rest under REINFORCE."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from jaxcap.config import Mixer
from jaxcap.decoding.rollout import forced, sampled
from jaxcap.nn import noise
from jaxcap.nn.bound import Bound, Source
from jaxcap.nn.linear import Params
from jaxcap.objectives.likelihood import Tallies, weighted_cross_entropy
from jaxcap.objectives.trials import Judge, describe, run_trials
from jaxcap.tokens import PAD


def first_baseline(width: int) -> Params:
    return {"slope": jnp.zeros(width), "intercept": jnp.zeros(())}


def sampled_tokens(settings: Mixer, epoch: Float[Array, ""]) -> Int[Array, ""]:
    """How many of a caption's last tokens the model chooses. It is traced, so no stage compiles anew."""
    stage = jnp.floor(epoch / settings.epochs_per_stage + 1e-6)  # rounding must not delay a stage
    return (settings.words_per_stage * (stage + 1)).astype(jnp.int32)


def mixer(
    settings: Mixer,
    model: Bound,
    baseline: Params,
    source: Source,
    targets: Int[Array, "time sources sentences"],
    judge: Judge,
    seeds: UInt32[Array, " sources"],
    epoch: Float[Array, ""],
) -> Tallies:
    """The loss of each sentence. `targets` has `judge.max_length` times."""
    memory, state = model.encode(source)  # without dropout, since the greedy sentence shares it
    seeds = noise.for_sentences(seeds, targets.shape[-1])
    lengths = (targets != PAD).sum(0)
    taught = jnp.arange(len(targets))[:, None, None] < lengths - sampled_tokens(settings, epoch)
    trials = run_trials(
        model, memory, state, seeds, forced(targets, taught, sampled(seeds, settings.temperature)), judge
    )
    features = model.teacher_force(memory, state, trials.samples, seeds, trials.record).features

    counted = lengths > 0
    chosen = counted & ~taught & (trials.samples != PAD)
    # Adam moves every slope at once; the scale keeps their joint step the same at any width.
    inputs = lax.stop_gradient(features) * features.shape[-1] ** -0.5
    expected = (inputs * baseline["slope"]).sum(-1) + baseline["intercept"]
    surprise = jnp.where(chosen, trials.rewards - expected, 0)
    weights = jnp.where(taught, 1, surprise)
    temperatures = jnp.where(taught, 1, settings.temperature)
    loss, _ = weighted_cross_entropy(
        model.logits, features, trials.samples, weights, 0, trials.record.logits, temperatures
    )
    error = (surprise**2).sum()
    return {
        "loss": (loss + error, counted.sum()),
        "baseline_error": (error, chosen.sum()),
        "taught_tokens": (taught.sum(), counted.sum()),
        **describe(trials, judge, counted),
    }
