"""`progress.json`: how far each stage has come. Writing it is what commits a checkpoint."""

import dataclasses
from pathlib import Path
from typing import Any

import safetensors.numpy
from flax.traverse_util import unflatten_dict

from jaxcap.errors import JaxcapError
from jaxcap.files import read_bytes, read_json, remove, write_json
from jaxcap.training import checkpoints
from jaxcap.training.learner import Tree, weights_of

FILE = "progress.json"
CHECKPOINTS = "checkpoints"
WEIGHTS = "model.safetensors"
"""What an export has in place of both."""


@dataclasses.dataclass
class StageProgress:
    name: str
    step: int = 0
    latest: str | None = None
    """The checkpoint of the whole state at `step`."""
    best: str | None = None
    """The checkpoint of the weights with the best scheduled validation."""
    best_score: float | None = None
    stale: int = 0
    """Validations since the score last rose."""
    window: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    """Each measure's sum and count since the last row of the log."""
    log_size: int = 0
    """Bytes of `metrics.jsonl` at `step`."""
    result: str | None = None
    """Once the stage has ended, the weights that it hands on: `best`, unless a closing validation beat them.

    That validation and its row are off the schedule. They are forgotten if the stage is extended, so that it
    then equals an unbroken one.
    """
    closed_log_size: int = 0
    stopped_early: bool = False


def read_progress(folder: Path) -> list[dict[str, Any]]:
    return read_json(folder / FILE)["stages"] if (folder / FILE).exists() else []


def commit(folder: Path, stages: list[StageProgress]) -> None:
    write_json(folder / FILE, {"stages": [dataclasses.asdict(stage) for stage in stages]})
    needed = {name for stage in stages for name in (stage.latest, stage.best, stage.result)}
    for checkpoint in (folder / CHECKPOINTS).glob("*"):
        if checkpoint.name not in needed:
            remove(checkpoint)


def best_weights(folder: Path) -> Tree:
    """A run's best weights so far, or its latest if it has not been validated."""
    if (folder / WEIGHTS).exists() and not (folder / FILE).exists():
        try:
            return unflatten_dict(safetensors.numpy.load(read_bytes(folder / WEIGHTS)), sep="/")
        except safetensors.SafetensorError as error:
            raise JaxcapError(f"{folder / WEIGHTS} is damaged: {error}") from error
    for stage in reversed([StageProgress(**stage) for stage in read_progress(folder)]):
        if name := stage.result or stage.best:
            return checkpoints.restore(folder / CHECKPOINTS / name)
        if stage.latest:
            return weights_of(checkpoints.restore(folder / CHECKPOINTS / stage.latest))
    raise JaxcapError(f"{folder} has no checkpoint yet. Train it further first.")
