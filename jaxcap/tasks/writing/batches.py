"""Training batches in the order of one global plan, for any kind of source."""

from collections.abc import Generator, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array, Int, Shaped

from jaxcap.data.batching import Plan
from jaxcap.data.pipeline import prefetched
from jaxcap.training.devices import Devices


class Batch(NamedTuple):
    source: Shaped[Array, "sources ..."]
    """Tokens, features, the features' rows in a table that stays on the device, or pixels for fine-tuning."""
    positions: Int[Array, " sources"]
    """Each source's place in the global batch."""
    targets: Int[Array, "sources sentences time"] | None
    references: Int[Array, "sources references length"] | None


class Needs(NamedTuple):
    """What a stage wants in its batches."""

    targets: bool
    references: bool
    fixed_length: int | None = None
    """Of the targets."""
    image_size: int | None = None
    """For pixels in place of features."""


class Batches:
    def __init__(self, size: int, steps_per_epoch: int, devices: Devices) -> None:
        self.size, self.steps_per_epoch, self.devices = size, steps_per_epoch, devices
        self.threads = 1 if devices.are_cpus else 4

    def load(self, step: int) -> tuple[Any, Any, Any]:
        """This host's share of a step's source, targets and references."""
        raise NotImplementedError

    def load_costliest(self) -> tuple[Any, Any, Any]:
        """The same for one row, with the largest shapes that any step has."""
        raise NotImplementedError

    def between(self, start: int, stop: int) -> Generator[Batch, None, None]:
        yield from prefetched(range(start, stop), self.at, self.threads)

    def at(self, step: int) -> Batch:
        source, *texts = self.load(step)
        positions: Any = self.devices.share(np.arange(self.size, dtype=np.int32))
        return self.devices.split(Batch(source, positions, *texts))

    def largest(self, size: int) -> Batch:
        source, *texts = self.load_costliest()
        one = Batch(source, np.zeros(1, np.int32), *texts)  # type: ignore[arg-type]
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct((size, *leaf.shape[1:]), leaf.dtype), one)
        return self.devices.split_shapes(shapes)


class PlannedBatches(Batches):
    """Of one set of rows."""

    most_buckets = 4

    def __init__(
        self, lengths: Int[np.ndarray, " rows"], batch_size: int, seed: int, needs: Needs, devices: Devices
    ) -> None:
        size = min(batch_size, -(-len(lengths) // devices.count) * devices.count)
        self.needs, self.plan = needs, Plan(lengths, size, seed, self.most_buckets)
        super().__init__(size, self.plan.steps_per_epoch, devices)
        if needs.image_size and not devices.are_cpus:
            self.threads = 16


class TrainingData(Protocol):
    source_shape: tuple[int, ...]
    table: Any
    """Every source, if they stay on the device."""
    references: Sequence[Sequence[Sequence[int]]]
    """Each source's sentences, for a reward that counts n-grams over all of them."""

    def batches(self, batch_size: int, seed: int, needs: Needs) -> Batches: ...
