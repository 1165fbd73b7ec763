"""Training an alignment model: as a captioner, but with one stage of ranking."""

from typing import Any

from jax import lax
from jaxtyping import Array, PRNGKeyArray

from jaxcap.config import Config, Ranking
from jaxcap.models.alignment import pair_scores
from jaxcap.nn import noise
from jaxcap.nn.encoders import Encoder
from jaxcap.nn.linear import Params
from jaxcap.objectives.likelihood import Tallies
from jaxcap.objectives.ranking import ranking_losses
from jaxcap.tasks.beginning import Beginning
from jaxcap.tasks.captioning import job as captioning
from jaxcap.tasks.captioning.batches import TrainingSet
from jaxcap.tasks.job import Job
from jaxcap.tasks.retrieval.run import RetrievalRun
from jaxcap.tasks.staging import Validate, stage_of
from jaxcap.tasks.writing.batches import Batch, Needs
from jaxcap.tasks.writing.writer import Writer, standardised
from jaxcap.tokens import PAD
from jaxcap.training.devices import AXIS
from jaxcap.training.learner import Learner
from jaxcap.training.stage import Stage


def plan_job(beginning: Beginning) -> Job:
    return captioning.plan_job(beginning, RetrievalRun, _ranking_stages)


def _ranking_stages(
    config: Config, writer: Writer, data: TrainingSet, validate: Validate | None, encoder: Encoder
) -> list[Stage]:
    assert isinstance(config.objective, Ranking)
    model, margin = writer.sized_model, config.objective.margin
    batches = data.batches(config.train.batch_size, config.seed, Needs(targets=True, references=False))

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

    learner = Learner(loss, config.train, batches.steps_per_epoch, config.seed)
    shared = data.devices.replicate(writer.scaling), data.table
    guards_start = bool(config.init_from)
    return [
        stage_of("ranking", learner, batches, shared, writer.precision, validate, guards_start=guards_start)
    ]
