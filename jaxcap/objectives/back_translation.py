"""Denoising and back-translation: a sentence is rebuilt from a noised copy, and from its own translation."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, UInt32

from jaxcap.config import BackTranslation
from jaxcap.decoding.rollout import greedy, rollout
from jaxcap.nn import noise
from jaxcap.nn.bound import Bound, repeat_state
from jaxcap.nn.linear import Params
from jaxcap.objectives.adversary import adversarial_losses
from jaxcap.objectives.corruption import Sentences, dropped_and_shuffled, swapped
from jaxcap.objectives.likelihood import Tallies, weighted_cross_entropy
from jaxcap.tokens import END, PAD


def translated(teacher: Bound, sentences: Sentences, room: int) -> Int[Array, "sentences room"]:
    """Greedily, with no dropout and no gradient. One that has not ended in its `room` is cut."""
    memory, state = teacher.encode(sentences)
    tokens = rollout(teacher.stepper(), memory, repeat_state(state, 1), greedy(), room)[0][..., 0].T
    return tokens.at[:, -1].set(jnp.where(tokens[:, -1] == PAD, PAD, END))


def reconstruction(
    settings: BackTranslation,
    model: Bound,
    sentences: Sentences,
    translations: Int[Array, "sentences room"],
    seeds: UInt32[Array, " sentences"],
    adversary: Params | None,
) -> Tallies:
    """The loss of each token. Both tasks write the same language, so they go through `model` as one batch."""
    count, room = translations.shape
    seeds = noise.derive(seeds, jnp.arange(2)[:, None])
    copies = jnp.pad(_noised(settings, sentences, seeds[0]), ((0, 0), (0, room - sentences.shape[1])))
    copies = jnp.where(copies == PAD, PAD, copies + model.model.source_vocabulary_size)
    if settings.noisy_translations:
        translations = _noised(settings, translations, seeds[1])
    memory, state = model.encode(jnp.concatenate([copies, translations]), seeds.ravel())
    targets = jnp.tile(sentences, (2, 1)).T[..., None]
    readout = model.teacher_force(memory, state, targets, noise.for_sentences(seeds.ravel(), 1))
    real = targets != PAD
    loss, terms = weighted_cross_entropy(
        model.logits, readout.features, targets, real, settings.label_smoothing
    )
    tokens = real.sum() / 2
    tallies = {
        "denoising": (terms[:, :count].sum(), tokens),
        "back_translation": (terms[:, count:].sum(), tokens),
    }
    if adversary:
        is_second = (jnp.arange(2 * count) < count) == model.model.writes
        tallies |= adversarial_losses(adversary, memory.values, memory.mask & real.any(0), is_second)
        # Halved, since it is summed over both tasks' sources. The guesser's own loss adds just its gradient.
        loss += settings.adversary / 2 * tallies["deception"][0]
        loss += tallies["adversary"][0] - lax.stop_gradient(tallies["adversary"][0])
    return {"loss": (loss, real.sum())} | tallies


def _noised(settings: BackTranslation, sentences: Sentences, seeds: UInt32[Array, " sentences"]) -> Sentences:
    return dropped_and_shuffled(
        swapped(sentences, seeds, settings.swaps), seeds, settings.drop, settings.shuffle
    )
