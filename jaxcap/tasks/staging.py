"""From a learner and its batches to a stage of the loop."""

from collections.abc import Callable
from typing import Any

from jaxcap.nn.linear import Params
from jaxcap.nn.precision import use_precision
from jaxcap.tasks.writing.batches import Batch, Batches
from jaxcap.training.learner import Learner, Tallies, Tree
from jaxcap.training.stage import Stage

Validate = Callable[[Params], dict[str, float]]


def stage_of(
    name: str,
    learner: Learner,
    batches: Batches,
    shared: Any,
    precision: str,
    validate: Validate | None,
    *,
    guards_start: bool,
    further_weights: Params | None = None,
) -> Stage:
    def update(state: Tree, shared: Any, batch: Batch) -> tuple[Tree, Tallies]:
        with use_precision(precision):
            return learner.update(state, shared, batch)

    return Stage(
        name=name,
        settings=learner.settings,
        steps_per_epoch=batches.steps_per_epoch,
        batch_size=batches.size,
        first_state=lambda weights: learner.first_state(weights | (further_weights or {})),
        update=batches.devices.map_update(update),
        shared=shared,
        batches=batches.between,
        largest_batch=batches.largest,
        validate=validate,
        guards_start=guards_start,
    )
