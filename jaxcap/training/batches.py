"""A stage's batches, loaded ahead of the step in the order of one global plan."""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from jaxcap.config import Config
from jaxcap.data.batching import Plan
from jaxcap.data.pipeline import prefetched
from jaxcap.training.devices import Devices


class Batch(NamedTuple):
    """Each array's first axis runs over the examples."""

    source: Any
    targets: Any = None
    references: Any = None
    """A reward compares samples with these."""
    positions: Any = None
    """This holds each example's place in the global batch, which seeds its dropout. `Batches` fills this in.
    """


class Selection(NamedTuple):
    """These are the examples to load for one step. An index of `EMPTY` only fills the batch."""

    rows: Int[np.ndarray, " examples"]
    length: int
    """The examples are padded to this length."""
    global_rows: Int[np.ndarray, " global_examples"]
    """These include other hosts' examples."""


class Batches:
    def __init__(
        self,
        lengths: Int[np.ndarray, " examples"],
        load: Callable[[Selection], Batch],
        config: Config,
        devices: Devices,
        **bucketing: int,
    ) -> None:
        """Examples of like length share a batch. `bucketing` holds further arguments of `Plan`."""
        self.size = min(config.train.batch_size, -(-len(lengths) // devices.count) * devices.count)
        self.plan = Plan(lengths, self.size, config.seed, **bucketing)
        self.steps_per_epoch, self.devices, self.load = self.plan.steps_per_epoch, devices, load
        self.padded_lengths = list(self.plan.bounds)
        """The step is compiled for each of these. Leaving out some but the last only adds padding."""
        self.threads, self._count = 1 if devices.are_cpus else 4, len(lengths)

    def between(self, start: int, stop: int) -> Generator[Batch, None, None]:
        yield from prefetched(range(start, stop), self.at, self.threads)

    def length_at(self, step: int) -> int:
        return self._rounded_up(self.plan.batch(step)[1])

    def _rounded_up(self, length: int) -> int:
        return min(padded for padded in self.padded_lengths if padded >= length)

    def at(self, step: int) -> Batch:
        rows, length = self.plan.batch(step)
        batch = self.load(Selection(self.devices.share(rows), self._rounded_up(length), rows))
        return self.devices.split(
            batch._replace(positions=self.devices.share(np.arange(self.size, dtype=np.int32)))
        )

    def shapes(self, size: int, length: int | None = None) -> Batch:
        """Returns the shapes of a batch of that many examples, by default at the greatest length."""
        first = np.zeros(1, np.int32)
        one = self.load(Selection(first, length or self.plan.bounds[-1], np.arange(self._count)))._replace(
            positions=first
        )
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((size, *leaf.shape[1:]), leaf.dtype), one)
        return self.devices.split_shapes(shapes)
