"""The one stage of training: each step translates its sentences, and learns to bring them back."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from jaxcap.config import BackTranslation, Config
from jaxcap.nn import noise
from jaxcap.nn.linear import Params
from jaxcap.objectives.adversary import first_adversary
from jaxcap.objectives.back_translation import reconstruction, translated
from jaxcap.objectives.likelihood import Tallies
from jaxcap.tasks.staging import Validate, stage_of
from jaxcap.tasks.unsupervised_translation.translator import Direction
from jaxcap.tasks.writing.batches import Batch, Batches
from jaxcap.training.learner import Helper, Learner
from jaxcap.training.stage import Stage


def build_stage(config: Config, forward: Direction, batches: Batches, validate: Validate) -> Stage:
    objective = config.objective
    assert isinstance(objective, BackTranslation)
    first_round = 0 if config.init_from else objective.word_by_word_steps

    def loss(
        params: Params, tables: Sequence[Int[Array, " ids"]], batch: Batch, key: PRNGKeyArray, epoch: Array
    ) -> Tallies:
        side = int(batch.source[0] is None)
        sentences, outward = batch.source[side], forward.reverse if side else forward
        length = sentences.shape[1]
        room = length + length // 4 + 1
        teacher = outward.bind(lax.stop_gradient(params["teacher" if objective.round_steps else "model"]))
        translations = lax.cond(
            params["step"] < first_round,
            lambda: jnp.pad(tables[side][sentences], ((0, 0), (0, room - length))),
            lambda: translated(teacher, sentences, room),
        )
        model, seeds = outward.reverse.bind(params["model"]), noise.draw_seeds(key, batch.positions)
        return reconstruction(objective, model, sentences, translations, seeds, params.get("adversary"))

    def starts_round(step: Int[Array, ""]) -> Bool[Array, ""]:
        return (step - first_round) % objective.round_steps == 0

    helpers = {}
    if objective.adversary:
        guesser = first_adversary(2 * config.model.encoder_width, config.seed)
        helpers["adversary"] = Helper(guesser, objective.adversary_rate)
    learner = Learner(
        loss,
        config.train,
        batches.steps_per_epoch,
        config.seed,
        helpers,
        # With no gradient, they would still shrink under weight decay.
        own_rates={"vectors_0": 0, "vectors_1": 0} if config.model.frozen_vectors else {},
        renews_teacher=starts_round if objective.round_steps else None,
    )
    tables = batches.devices.replicate([forward.lexicon.table(side) for side in (0, 1)])
    return stage_of(
        "back_translation",
        learner,
        batches,
        tables,
        config.precision,
        validate,
        guards_start=bool(config.init_from),
    )
