"""All that the loop knows of a task."""

import dataclasses
from collections.abc import Callable, Generator
from typing import Any

from jaxcap.config import Training
from jaxcap.training.learner import Tallies, Tree


@dataclasses.dataclass(frozen=True)
class Stage:
    name: str
    settings: Training
    steps_per_epoch: int
    batch_size: int
    first_state: Callable[[Tree], Tree]
    """From the weights that the stage before handed on, to a state that `weights_of` can read."""
    update: Callable[[Tree, Any, Any], tuple[Tree, Tallies]]
    """Compiled. It takes the state, `shared` and a batch."""
    shared: Any
    """Arrays that every step reads, already on the devices."""
    batches: Callable[[int, int], Generator[Any, None, None]]
    """The batches, on the devices, from one step up to another."""
    largest_batch: Callable[[int], Any]
    """The shapes of the costliest batch of a given size."""
    validate: Callable[[Tree], dict[str, float]] | None
    guards_start: bool = False
    """Whether the starting weights compete to be the best."""

    @property
    def length(self) -> int:
        return self.settings.steps or self.settings.epochs * self.steps_per_epoch
