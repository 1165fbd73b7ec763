"""Orbax checkpoints of plain arrays, which therefore fit any number of devices."""

import contextlib
import io
import logging
import os
import re
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcap.errors import JaxcapError
from jaxcap.files import remove, written_whole


def save(folder: Path, tree: dict[str, Any]) -> None:
    remove(folder)
    with (
        written_whole(folder) as scratch,
        _checkpointer() as checkpointer,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        try:
            checkpointer.save(scratch.absolute(), jax.tree.map(np.asarray, tree))
        except ValueError as error:  # how TensorStore reports the system's errors
            time.sleep(1)  # each write that is still under way prints a traceback as it fails
            for leftover in scratch.parent.glob(f"{scratch.name}*"):  # Orbax has a scratch name of its own
                remove(leftover)
            code = re.search(r"os_error_code='(\d+)", str(error))
            cause = os.strerror(int(code[1])) if code else _first_line(error)
            raise JaxcapError(f"Cannot write {folder}: {cause}. The last checkpoint is intact.") from error


def restore(folder: Path) -> dict[str, Any]:
    try:
        with _checkpointer() as checkpointer:
            return checkpointer.restore(folder.absolute())
    except (OSError, ValueError, KeyError) as error:
        raise JaxcapError(f"The checkpoint {folder} is missing or damaged: {_first_line(error)}") from error


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp

    logging.getLogger("absl").setLevel(logging.CRITICAL)  # it logs what it then raises
    # One process does all the reading and writing, so Orbax must not wait for the others.
    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    return ocp.Checkpointer(
        ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone
    )


def _first_line(error: Exception) -> str:
    return str(error).partition("\n")[0].partition(" [")[0][:200]
