"""Joins a captioner, an objective and batches into the stages that the loop runs."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Float16, PRNGKeyArray

from jaxcap.config import Config, CrossEntropy, Decoding, Mixer, SelfCritical, Training
from jaxcap.decoding.search import banned_tokens
from jaxcap.metrics.words import DANGLING_WORDS, is_english
from jaxcap.nn import noise
from jaxcap.nn.encoders import Encoder
from jaxcap.nn.linear import Params
from jaxcap.nn.precision import use_precision
from jaxcap.objectives.cross_entropy import cross_entropy
from jaxcap.objectives.likelihood import Tallies
from jaxcap.objectives.mixer import first_baseline, mixer
from jaxcap.objectives.rewards import Reward, build_reward
from jaxcap.objectives.self_critical import self_critical
from jaxcap.objectives.trials import Judge
from jaxcap.tasks.captioning.batches import Batch, Batches, TrainingSet
from jaxcap.tasks.captioning.captioner import TUNED_ENCODER, Captioner, Scaling, standardised
from jaxcap.training.learner import Helper, Learner
from jaxcap.training.stage import Stage

log = logging.getLogger(__name__)

Objective = CrossEntropy | SelfCritical | Mixer
Validate = Callable[[Params], dict[str, float]]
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
    captioner: Captioner,
    data: TrainingSet,
    validate: Validate | None,
    encoder: Encoder | None = None,
) -> list[Stage]:
    """`config.decode.max_length` is set by now. `encoder` is for fine-tuning."""
    assert isinstance(config.objective, Objective)
    train, frozen, plan = config.train, config.finetune.from_epoch, []
    if config.pretrains:
        plan.append(_Part(CrossEntropy(), dataclasses.replace(train, **dataclasses.asdict(config.pretrain))))
    if frozen != 0:
        plan.append(_Part(config.objective, dataclasses.replace(train, epochs=frozen or train.epochs)))
    if frozen is not None:
        rest = {"epochs": train.epochs - frozen, "learning_rate": train.learning_rate * train.decay**frozen}
        plan.append(_Part(config.objective, dataclasses.replace(train, **rest), encoder, frozen))  # type: ignore[arg-type]
    return [_stage(part, config, captioner, data, validate) for part in plan]


def _stage(
    part: _Part, config: Config, captioner: Captioner, data: TrainingSet, validate: Validate | None
) -> Stage:
    (objective, settings, tuned, _), decoding, seed = part, config.decode, config.seed + part.first_epoch
    reward = None if isinstance(objective, CrossEntropy) else _reward(objective.reward, captioner, data)
    batches = Batches(
        data,
        settings.batch_size,
        seed,
        targets=not isinstance(objective, SelfCritical),
        references=reward is not None,
        fixed_length=decoding.max_length if reward else None,
        image_size=tuned.module.image_size if tuned else None,
    )
    helpers, readout = {}, captioner.readout_shapes(data.feature_shape)
    if isinstance(objective, Mixer):
        helpers["baseline"] = Helper(first_baseline(readout.features.shape[-1]), objective.baseline_rate)
    running = {"surprise": _BASELINE_DECAY} if reward is None and readout.choices is not None else {}
    rates = {TUNED_ENCODER: config.finetune.learning_rate}
    loss = _loss(part, decoding, captioner)
    learner = Learner(loss, settings, batches.plan.steps_per_epoch, seed, helpers, running, rates)

    def first_state(weights: Params) -> Any:
        return learner.first_state(weights | ({TUNED_ENCODER: tuned.params} if tuned else {}))

    def update(state: Any, shared: Shared, batch: Batch) -> tuple[Any, Tallies]:
        with use_precision(captioner.precision):
            return learner.update(state, shared, batch)

    shared = data.devices.replicate(Shared(captioner.scaling, reward, _dangling_tokens(captioner)))
    return Stage(
        name="finetune" if tuned else _NAMES[type(objective)],
        settings=settings,
        steps_per_epoch=batches.plan.steps_per_epoch,
        batch_size=batches.size,
        first_state=first_state,
        update=data.devices.map_update(update),
        shared=shared._replace(table=data.table),
        batches=batches.between,
        largest_batch=batches.largest,
        validate=validate,
        guards_start=bool(reward is not None or (tuned and (part.first_epoch or config.init_from))),
    )


def _loss(part: _Part, decoding: Decoding, captioner: Captioner) -> Callable[..., Tallies]:
    objective = part.objective

    def features_of(weights: Params, shared: Shared, source: Array) -> Array:
        if part.tuned:
            grid = part.tuned.grid(weights[TUNED_ENCODER], source)
            return grid.reshape(len(grid), -1, grid.shape[-1])
        return source if shared.table is None else shared.table[source]

    def loss(
        params: Params, shared: Shared, batch: Batch, key: PRNGKeyArray, epoch: Float[Array, ""]
    ) -> Tallies:
        model = captioner.bind(params["model"])
        source = standardised(features_of(params["model"], shared, batch.source), shared.scaling)
        epoch += part.first_epoch
        seeds = noise.draw_seeds(key, batch.positions)
        targets: Any = None if batch.targets is None else jnp.moveaxis(batch.targets, -1, 0)
        if isinstance(objective, CrossEntropy):
            return cross_entropy(objective, model, source, targets, seeds, epoch, params.get("surprise", 0))
        assert shared.reward and batch.references is not None and decoding.max_length
        judge = Judge(
            shared.reward, batch.references, shared.dangles, decoding.max_length, banned_tokens(decoding)
        )
        if isinstance(objective, SelfCritical):
            return self_critical(objective, model, source, judge, seeds)
        return mixer(objective, model, params["baseline"], source, targets, judge, seeds, epoch)

    return loss


def _reward(spec: str, captioner: Captioner, data: TrainingSet) -> Reward:
    if captioner.vocabulary.kind == "word":
        log.info(
            f"The reward is {spec}, over the run's words and the end token; 1.0 is 100 on the scores' scale"
        )
    else:
        log.warning(
            "Rewards count the run's tokens, here subwords. They equal the official scores only with words."
        )
    return build_reward(spec, data.references)


def _dangling_tokens(captioner: Captioner) -> Bool[np.ndarray, " vocabulary"] | None:
    pieces = captioner.vocabulary.pieces(range(len(captioner.vocabulary)))
    return np.array([piece in DANGLING_WORDS for piece in pieces]) if is_english(captioner.language) else None
