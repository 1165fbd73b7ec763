"""Several processes as one job. The first writes, scores and decides, and tells the others."""

import logging
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils

from jaxcap.errors import JaxcapError

VARIABLE = "JAXCAP_DISTRIBUTED"
Result = TypeVar("Result")


def connect() -> None:
    """Joins the job that `JAXCAP_DISTRIBUTED` describes, if it is set. It must precede any computation."""
    description = os.environ.get(VARIABLE)
    if not description or jax.distributed.is_initialized():
        return
    match = re.fullmatch(r"(.+:\d+),(\d+),(\d+)", description)
    # That service would swallow a SIGTERM that came outside the training loop.
    jax.config.update("jax_enable_preemption_service", False)
    if description == "auto":
        try:
            jax.distributed.initialize(local_device_ids=_gpus_of_lone_slurm_task())
        except ValueError as error:
            raise JaxcapError(
                f"{VARIABLE}=auto found no cluster: {error}\nGive HOST:PORT,PROCESS_COUNT,PROCESS_INDEX."
            ) from error
    elif match and int(match[3]) < int(match[2]):
        address, count, index = match[1], int(match[2]), int(match[3])
        jax.distributed.initialize(
            address, count, index, cluster_detection_method="deactivate", coordinator_bind_address=address
        )
    else:
        raise JaxcapError(f"{VARIABLE}={description}: give auto, or HOST:PORT,PROCESS_COUNT,PROCESS_INDEX.")
    if not is_first():
        logging.getLogger("jaxcap").setLevel(logging.ERROR)


def _gpus_of_lone_slurm_task() -> list[int] | None:
    """Returns all of the host's GPUs if SLURM runs one task on each host. JAX would take only the first."""
    tasks, nodes, gpus = (
        os.environ.get(f"SLURM_{name}") for name in ("NTASKS", "STEP_NUM_NODES", "GPUS_ON_NODE")
    )
    return list(range(int(gpus))) if gpus and tasks == nodes else None


def is_first() -> bool:
    return jax.process_index() == 0


def on_first_host(work: Callable[[], Result]) -> Result:
    """Does the work on the first host, and gives every host its result or its JaxcapError.

    The result holds only dictionaries, lists, arrays, numbers, text and bytes.
    """
    if jax.process_count() == 1:
        return work()
    outcome: dict[str, Any] = {}
    if is_first():
        try:
            outcome["result"] = work()
        except JaxcapError as error:
            outcome["error"] = str(error)
    message = np.frombuffer(serialization.msgpack_serialize(outcome), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(message))))
    padded = np.zeros(1 << max(size.bit_length(), 12), np.uint8)  # few shapes, so few compilations
    padded[: len(message)] = message
    received = np.asarray(multihost_utils.broadcast_one_to_all(padded), np.uint8)
    if not is_first():
        outcome = serialization.msgpack_restore(received[:size].tobytes())
    if "error" in outcome:
        raise JaxcapError(outcome["error"])
    return outcome["result"]


def largest(value: int) -> int:
    """Returns the largest of the hosts' values. Each host waits here for the others."""
    return (
        value if jax.process_count() == 1 else int(multihost_utils.process_allgather(np.int32(value)).max())
    )


def wait_for_all() -> None:
    largest(0)
