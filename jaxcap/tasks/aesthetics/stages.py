"""A critic's stages. Each trains one part of the weights, and holds the others frozen."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from jaxcap.config import Config, CrossEntropy
from jaxcap.nn import noise
from jaxcap.nn.linear import Params
from jaxcap.objectives.critiques import aspect_loss, drafted, score_loss
from jaxcap.objectives.cross_entropy import cross_entropy
from jaxcap.tasks.aesthetics.batches import ScoreBatches, SentenceBatches
from jaxcap.tasks.aesthetics.critic import CAPTIONERS, SCORER, Critic
from jaxcap.tasks.captioning.batches import TrainingSet
from jaxcap.tasks.staging import stage_of
from jaxcap.tasks.writing.stages import Shared
from jaxcap.tasks.writing.writer import standardised
from jaxcap.training.learner import Learner, Tallies
from jaxcap.training.stage import Stage


def build_stages(
    config: Config,
    critic: Critic,
    data: TrainingSet,
    draft_length: int,
    validate: Callable[[str, Params], dict[str, float]] | None,
) -> list[Stage]:
    """`validate` takes the name of the part that is being trained."""
    taught = CrossEntropy(label_smoothing=critic.settings.label_smoothing)

    def loss(
        part: str, params: Params, shared: Shared, batch: Any, key: PRNGKeyArray, epoch: Array
    ) -> Tallies:
        weights, seeds = params["frozen"] | params["model"], noise.draw_seeds(key, batch.positions)
        source = standardised(
            batch.source if shared.table is None else shared.table[batch.source], shared.scaling
        )
        if part == SCORER:
            predicted: Any = critic.scorer.apply({"params": weights[SCORER]}, source, seeds)
            return score_loss(predicted, batch.targets)
        # A lone captioner and the fusion learn the sentences of all aspects.
        writers = critic.captioner_count if part == CAPTIONERS else 1
        targets = batch.targets.reshape(len(source), writers, -1, batch.targets.shape[-1])
        targets = jnp.transpose(targets, (1, 3, 0, 2))
        if part == CAPTIONERS:
            return aspect_loss(taught, critic.captioners(weights), source, targets, seeds)
        drafts, _ = drafted(critic.captioners(weights), source, draft_length)
        return cross_entropy(taught, critic.fusion(weights), drafts, targets[0], seeds, epoch)

    shared = data.devices.replicate(Shared(critic.scaling, None, None))._replace(table=data.table)
    stages, sentences = [], SentenceBatches(data, critic, config)
    of_scorer: dict[str, Any] = {"metric": "spearman", "epochs": critic.settings.scorer_epochs}
    for part in critic.parts:
        batches = ScoreBatches(data, critic, config) if part == SCORER else sentences
        settings = dataclasses.replace(config.train, **of_scorer) if part == SCORER else config.train
        learner = Learner(
            functools.partial(loss, part), settings, batches.steps_per_epoch, config.seed, only=part
        )
        check = functools.partial(validate, part) if validate else None
        stages.append(stage_of(part, learner, batches, shared, config.precision, check, guards_start=False))
    return stages
