"""Data parallelism: one mesh axis, replicated parameters and a split batch."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxcap.errors import JaxcapError

AXIS = "data"
WHOLE = PartitionSpec()
SPLIT = PartitionSpec(AXIS)


class Devices:
    def __init__(self, devices: Sequence[Any] | None = None) -> None:
        # In process order, so that each host's share of a batch is one run of rows.
        ordered = sorted(devices or jax.devices(), key=lambda device: device.process_index)
        self.mesh = Mesh(np.array(ordered), (AXIS,))
        self.count = len(ordered)
        self.are_cpus = ordered[0].platform == "cpu"
        self.hosts = len({device.process_index for device in ordered})
        self.host = jax.process_index() if self.hosts > 1 else 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Devices) and self.mesh == other.mesh

    def __hash__(self) -> int:
        return hash(self.mesh)

    def __str__(self) -> str:
        hosts = f" on {self.hosts} hosts" if self.hosts > 1 else ""
        return f"{self.count} x {self.mesh.devices[0].device_kind}{hosts}"

    def batch_size(self, examples: int, most_each: int) -> int:
        """A size that the devices divide: a power of two each, so that few shapes are compiled."""
        needed = max(1, -(-examples // self.count))
        return self.count * min(most_each, 1 << (needed - 1).bit_length())

    def check_divides(self, batch_size: int) -> None:
        if batch_size % self.count:
            nearest = max(round(batch_size / self.count), 1) * self.count
            raise JaxcapError(
                f"--train.batch_size={batch_size} cannot be divided among {self.count} devices. "
                f"Use --train.batch_size={nearest}."
            )

    def share(self, rows: np.ndarray) -> np.ndarray:
        """This host's part of a global batch."""
        return np.split(rows, self.hosts)[self.host]

    def split(self, share: Any) -> Any:
        """Puts this host's part of a batch on its devices."""
        return jax.make_array_from_process_local_data(NamedSharding(self.mesh, SPLIT), share)

    def split_shapes(self, batch: Any) -> Any:
        """Marks the shapes of a global batch as split, for compiling ahead of the data."""
        sharding = NamedSharding(self.mesh, SPLIT)
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding), batch
        )

    def replicate(self, tree: Any) -> Any:
        """A fresh copy on every device, which is therefore safe to donate."""
        sharding = NamedSharding(self.mesh, WHOLE)
        return jax.make_array_from_process_local_data(sharding, jax.tree.map(np.array, tree))

    def gather(self, tree: Any) -> Any:
        """A split result, whole, in this host's memory."""
        return multihost_utils.process_allgather(tree, tiled=True) if self.hosts > 1 else jax.device_get(tree)

    def map_examples(self, function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        """Compiles `function(shared, examples)` to run on each device's examples, with no communication."""
        specs: dict[str, Any] = {"in_specs": (WHOLE, SPLIT), "out_specs": SPLIT}
        return jax.jit(jax.shard_map(function, mesh=self.mesh, check_vma=False, **specs))

    def map_update(self, update: Callable[[Any, Any, Any], Any]) -> Callable[[Any, Any, Any], Any]:
        """Compiles `update(state, shared, batch)`, which sums over `AXIS` itself, and donates the state.

        Without `check_vma` a gradient stays on its device until that one sum. With it, JAX would add an
        all-reduce to every step of the backward scan.
        """
        specs: dict[str, Any] = {"in_specs": (WHOLE, WHOLE, SPLIT), "out_specs": WHOLE}
        return jax.jit(jax.shard_map(update, mesh=self.mesh, check_vma=False, **specs), donate_argnums=0)
