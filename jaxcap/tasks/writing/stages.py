"""Joins a model, an objective and batches into the stages that the loop runs."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Float16, PRNGKeyArray

from jaxcap.config import Config, CrossEntropy, Decoding, Mixer, SelfCritical, Training
from jaxcap.decoding.search import banned_tokens
from jaxcap.nn import noise
from jaxcap.nn.encoders import Encoder
from jaxcap.nn.linear import Params
from jaxcap.objectives.cross_entropy import cross_entropy
from jaxcap.objectives.likelihood import Tallies
from jaxcap.objectives.mixer import first_baseline, mixer
from jaxcap.objectives.rewards import Reward, build_reward
from jaxcap.objectives.self_critical import self_critical
from jaxcap.objectives.trials import Judge
from jaxcap.tasks.staging import Validate, stage_of
from jaxcap.tasks.writing.batches import Batch, Needs, TrainingData
from jaxcap.tasks.writing.writer import TUNED_ENCODER, Scaling, Writer, standardised
from jaxcap.training.learner import Helper, Learner
from jaxcap.training.stage import Stage

log = logging.getLogger(__name__)

Objective = CrossEntropy | SelfCritical | Mixer
_BASELINE_DECAY = 0.9
_NAMES = {CrossEntropy: "cross_entropy", SelfCritical: "scst", Mixer: "mixer"}


class Shared(NamedTuple):
    """Arguments of the compiled step, since constants would be copied into the program."""

    scaling: Scaling
    reward: Reward | None
    dangles: Bool[Any, " vocabulary"] | None
    table: Float16[Array, "images regions channels"] | None = None


class _Part(NamedTuple):
    objective: Objective
    settings: Training
    tuned: Encoder | None = None
    first_epoch: int = 0


def build_stages(
    config: Config,
    writer: Writer,
    data: TrainingData,
    validate: Validate | None,
    encoder: Encoder | None = None,
) -> list[Stage]:
    """`encoder` is for fine-tuning."""
    assert isinstance(config.objective, Objective)
    train, frozen, plan = config.train, config.finetune.from_epoch, []
    if config.pretrains:
        plan.append(_Part(CrossEntropy(), dataclasses.replace(train, **dataclasses.asdict(config.pretrain))))
    if frozen != 0:
        plan.append(_Part(config.objective, dataclasses.replace(train, epochs=frozen or train.epochs)))
    if frozen is not None:
        rest = {"epochs": train.epochs - frozen, "learning_rate": train.learning_rate * train.decay**frozen}
        plan.append(_Part(config.objective, dataclasses.replace(train, **rest), encoder, frozen))  # type: ignore[arg-type]
    return [_stage(part, config, writer, data, validate) for part in plan]


def _stage(
    part: _Part, config: Config, writer: Writer, data: TrainingData, validate: Validate | None
) -> Stage:
    (objective, settings, tuned, _), decoding, seed = part, config.decode, config.seed + part.first_epoch
    reward = None if isinstance(objective, CrossEntropy) else _reward(objective.reward, writer, data)
    needs = Needs(
        targets=not isinstance(objective, SelfCritical),
        references=reward is not None,
        fixed_length=decoding.max_length if reward else None,
        image_size=tuned.module.image_size if tuned else None,
    )
    batches = data.batches(settings.batch_size, seed, needs)
    helpers, readout = {}, writer.readout_shapes(data.source_shape)
    if isinstance(objective, Mixer):
        helpers["baseline"] = Helper(first_baseline(readout.features.shape[-1]), objective.baseline_rate)
    running = {"surprise": _BASELINE_DECAY} if reward is None and readout.choices is not None else {}
    rates = {TUNED_ENCODER: config.finetune.learning_rate}
    loss = _loss(part, decoding, writer)
    learner = Learner(loss, settings, batches.steps_per_epoch, seed, helpers, running, rates)

    shared = batches.devices.replicate(Shared(writer.scaling, reward, writer.dangling_tokens()))
    return stage_of(
        "finetune" if tuned else _NAMES[type(objective)],
        learner,
        batches,
        shared._replace(table=data.table),
        writer.precision,
        validate,
        guards_start=bool(reward is not None or (tuned and (part.first_epoch or config.init_from))),
        further_weights={TUNED_ENCODER: tuned.params} if tuned else None,
    )


def _loss(part: _Part, decoding: Decoding, writer: Writer) -> Callable[..., Tallies]:
    objective = part.objective

    def features_of(weights: Params, shared: Shared, source: Array) -> Array:
        if part.tuned:
            grid = part.tuned.grid(weights[TUNED_ENCODER], source)
            return grid.reshape(len(grid), -1, grid.shape[-1])
        return source if shared.table is None else shared.table[source]

    def loss(
        params: Params, shared: Shared, batch: Batch, key: PRNGKeyArray, epoch: Float[Array, ""]
    ) -> Tallies:
        model = writer.bind(params["model"])
        source = standardised(features_of(params["model"], shared, batch.source), shared.scaling)
        epoch += part.first_epoch
        seeds = noise.draw_seeds(key, batch.positions)
        targets: Any = None if batch.targets is None else jnp.moveaxis(batch.targets, -1, 0)
        if isinstance(objective, CrossEntropy):
            return cross_entropy(objective, model, source, targets, seeds, epoch, params.get("surprise", 0))
        assert shared.reward and batch.references is not None
        length = decoding.max_length or batch.references.shape[-1]
        judge = Judge(shared.reward, batch.references, shared.dangles, length, banned_tokens(decoding))
        if isinstance(objective, SelfCritical):
            return self_critical(objective, model, source, judge, seeds)
        return mixer(objective, model, params["baseline"], source, targets, judge, seeds, epoch)

    return loss


def _reward(spec: str, writer: Writer, data: TrainingData) -> Reward:
    tokens = f"{writer.vocabulary.kind}s and the end token"
    log.info(f"The reward is {spec}, over the run's {tokens}; 1.0 is 100 on the scores' scale")
    if writer.vocabulary.kind != "word" and writer.model.task == "captioning":
        log.warning(
            "Rewards count the run's tokens, here subwords. They equal the official scores only with words."
        )
    return build_reward(spec, data.references)
