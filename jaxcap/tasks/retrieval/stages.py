"""The one stage that trains an alignment model."""

from typing import Any

from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxcap.config import Config, Ranking
from jaxcap.models.alignment import pair_scores
from jaxcap.nn import noise
from jaxcap.nn.bound import for_vocabulary
from jaxcap.nn.linear import Params
from jaxcap.nn.precision import use_precision
from jaxcap.objectives.likelihood import Tallies
from jaxcap.objectives.ranking import ranking_losses
from jaxcap.tasks.captioning.batches import Batch, Batches, TrainingSet
from jaxcap.tasks.captioning.captioner import Captioner, standardised
from jaxcap.tasks.captioning.stages import Validate
from jaxcap.tokens import PAD
from jaxcap.training.devices import AXIS
from jaxcap.training.learner import Learner
from jaxcap.training.stage import Stage


def ranking_stage(
    config: Config, captioner: Captioner, data: TrainingSet, validate: Validate | None
) -> Stage:
    assert isinstance(config.objective, Ranking)
    model, margin = for_vocabulary(captioner.model, len(captioner.vocabulary)), config.objective.margin
    batches = Batches(data, config.train.batch_size, config.seed, targets=True, references=False)

    def loss(params: Params, shared: Any, batch: Batch, key: PRNGKeyArray, epoch: Array) -> Tallies:
        """Every pair of the global batch competes, so the number of devices changes nothing."""
        assert batch.targets is not None
        (scaling, table), variables = shared, {"params": params["model"]}
        images, captions, length = batch.targets.shape
        source = standardised(batch.source if table is None else table[batch.source], scaling)
        seeds = noise.draw_seeds(key, batch.positions)
        regions = model.apply(variables, source, seeds, method="regions")
        sentences = batch.targets.reshape(-1, length), noise.for_sentences(seeds, captions).ravel()
        words = model.apply(variables, *sentences, method="words")
        scores = pair_scores(lax.all_gather(regions, AXIS, tiled=True), words).reshape(-1, images, captions)
        real = batch.targets[..., 0] != PAD
        whole = lax.all_gather(scores, AXIS, axis=1, tiled=True), lax.all_gather(real, AXIS, tiled=True)
        return {"loss": (ranking_losses(*whole, margin)[batch.positions].sum(), real.sum())}

    learner = Learner(loss, config.train, batches.plan.steps_per_epoch, config.seed)

    def update(state: Any, shared: Any, batch: Batch) -> tuple[Any, Tallies]:
        with use_precision(captioner.precision):
            return learner.update(state, shared, batch)

    return Stage(
        name="ranking",
        settings=config.train,
        steps_per_epoch=batches.plan.steps_per_epoch,
        batch_size=batches.size,
        first_state=learner.first_state,
        update=data.devices.map_update(update),
        shared=(data.devices.replicate(captioner.scaling), data.table),
        batches=batches.between,
        largest_batch=batches.largest,
        validate=validate,
        guards_start=bool(config.init_from),
    )
