"""The one stage of training a classifier, and its batches."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PRNGKeyArray

from jaxcap.config import Config, CrossEntropy
from jaxcap.data.batching import EMPTY, Plan
from jaxcap.data.documents.lanes import BUCKETS, ROWS_PER_BUCKET, PackedDocuments
from jaxcap.nn import noise
from jaxcap.nn.linear import Params
from jaxcap.tasks.classification.classifier import Classifier
from jaxcap.tasks.staging import Validate, stage_of
from jaxcap.tasks.writing.batches import Batch, Batches
from jaxcap.training.devices import Devices
from jaxcap.training.learner import Learner, Tallies
from jaxcap.training.stage import Stage


class DocumentBatches(Batches):
    """A source is the documents' lanes, and a target is a class."""

    def __init__(
        self, documents: PackedDocuments, classes: Sequence[int], config: Config, devices: Devices
    ) -> None:
        size = min(config.train.batch_size, -(-len(classes) // devices.count) * devices.count)
        self.documents, self.classes = documents, np.array([*classes, EMPTY], np.int32)
        self.plan = Plan(documents.lanes, size, config.seed, BUCKETS, ROWS_PER_BUCKET)
        super().__init__(size, self.plan.steps_per_epoch, devices)

    def load(self, step: int) -> tuple[Any, Any, Any]:
        rows, lanes = self.plan.batch(step)
        own = self.devices.share(rows)
        return self.documents.padded(own, lanes), self.classes[own], None

    def load_costliest(self) -> tuple[Any, Any, Any]:
        return self.documents.padded(np.zeros(1, int), self.plan.bounds[-1]), self.classes[:1], None


def build_stage(config: Config, classifier: Classifier, batches: Batches, validate: Validate | None) -> Stage:
    model, objective = classifier.sized_model, config.objective
    assert isinstance(objective, CrossEntropy)

    def loss(params: Params, shared: Any, batch: Any, key: PRNGKeyArray, epoch: Array) -> Tallies:
        assert isinstance(batch, Batch)
        seeds, classes = noise.draw_seeds(key, batch.positions), jnp.asarray(batch.targets)
        reading: Any = model.apply({"params": params["model"]}, *batch.source, seeds)
        truth = optax.smooth_labels(jax.nn.one_hot(classes, model.classes), objective.label_smoothing)
        losses, is_real = optax.softmax_cross_entropy(reading.logits, truth), classes != EMPTY
        return {
            "loss": (jnp.where(is_real, losses, 0).sum(), is_real.sum()),
            "accuracy": (100 * (reading.logits.argmax(1) == classes).sum(), is_real.sum()),
        }

    rates = {"embedding": model.embedding_rate * config.train.learning_rate}
    learner = Learner(loss, config.train, batches.steps_per_epoch, config.seed, own_rates=rates)
    return stage_of("cross_entropy", learner, batches, (), config.precision, validate, guards_start=False)
