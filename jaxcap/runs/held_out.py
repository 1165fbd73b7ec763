"""Choosing the examples that a run may be scored on: never those that it, or its ancestors, trained on."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxcap.config import Config
from jaxcap.data.dataset import Dataset, Rows
from jaxcap.data.splits import OPEN, SPLITS, TRAIN, UNUSED, Codes, History, divide, split_in
from jaxcap.errors import JaxcapError
from jaxcap.runs import migration
from jaxcap.runs.reading import SavedRun
from jaxcap.tasks.base import Task

log = logging.getLogger(__name__)

ALL = "all"


class Division(NamedTuple):
    dataset: Dataset
    codes: Codes

    def rows(self, split: str) -> Rows:
        return self.codes == SPLITS.index(split)

    @property
    def sizes(self) -> dict[str, int]:
        return {split: int(self.rows(split).sum()) for split in SPLITS}

    def is_that_of(self, record: Mapping[str, Any]) -> bool:
        same_sizes = record.get("sizes", self.sizes) == self.sizes
        return same_sizes and self.dataset.digest(self.codes) == record["digests"]["data"]


class Selection(NamedTuple):
    rows: Rows
    counts: dict[str, int]
    """Results record these: `scored`, `left_out` and, where a history is lacking, `unchecked`."""


def divide_for_training(
    dataset: Dataset, config: Config, parent: SavedRun | None
) -> tuple[Division, History, dict[str, Any]]:
    """Divides a new run's data. Returns that, the run's history, and what `data.json` records of them."""
    index, earlier = dataset.index, (parent.history if parent else None) or {}
    division = Division(dataset, divide(index, config.split_seed, earlier))
    if config.split_seed and not parent and (index.given == SPLITS.index("val")).any() and index.groups:
        raise JaxcapError(
            f"{config.data} has its own splits, so --split_seed would change nothing. Leave it out."
        )
    copies = int((np.isin(index.given, (TRAIN, OPEN)) & (division.codes == UNUSED)).sum())
    if not division.sizes["train"]:
        cure = (
            "Each is a copy of a held-out one: give other training data"
            if copies
            else "Add some, or give the training set too"
        )
        raise JaxcapError(f"{config.data} leaves no example to train on. {cure}.")
    if copies:
        log.info(f"{copies:,} training examples are copies of held-out ones, and leave training")
    history = {
        split: np.union1d(index.keys[division.rows(split)], earlier.get(split, np.zeros(0, np.uint64)))
        for split in SPLITS
    }
    is_partial = bool(
        parent
        and (
            parent.record.get("has_partial_history")
            or not (parent.history or division.is_that_of(parent.record))
        )
    )
    # A hash that sent each training text to training will keep them out of any other table's held-out splits.
    is_by_hash = not any(index.groups) and (not parent or parent.record.get("is_divided_by_hash", False))
    if is_partial and OPEN in index.given and not is_by_hash:
        raise JaxcapError(
            f"--init_from={config.init_from} comes from an export, "
            "which keeps no trace of its training texts, so a "
            "drawn test split might hold them.\nStart from the run folder, "
            "or give this data its own test split."
        )
    record = {
        "sizes": division.sizes,
        "copies_left_training": copies,
        "is_divided_by_hash": bool(
            is_by_hash and index.draws is None and (history["train"] % np.uint64(10) < 8).all()
        ),
        "has_partial_history": is_partial,
        "has_seen_held_out": bool(np.isin(np.r_[history["val"], history["test"]], history["train"]).any()),
    }
    files = {split: dataset.files(division.rows(split)) for split in SPLITS} if dataset.files else None
    return division, history, record | ({"splits": files} if files else {})


def own_division(
    task: Task, config: Config, record: Mapping[str, Any], history: History | None, assets: Any
) -> tuple[Division, bool]:
    """Reads and divides data as an existing run would. Also tells whether it is that run's own data."""
    dataset = task.read(config, assets)
    if migration.began_in_format_1(record) and (
        found := migration.division(lambda other: task.read(other, assets), dataset, config, record)
    ):
        return Division(*found), True
    division = Division(dataset, divide(dataset.index, config.split_seed, history))
    return division, division.is_that_of(record)


def select(
    division: Division, split: str, histories: Sequence[History | None], *, is_checked: bool = True
) -> Selection:
    """Returns a split's examples, or with `ALL` the whole set's, less those that were trained on."""
    index, known = division.dataset.index, [history for history in histories if history]
    skipped = division.dataset.skipped
    if split == ALL:
        rows, left_out = index.given != UNUSED, skipped.total()
    else:
        rows = division.rows(split)
        left_out = skipped[split] + ((index.given == SPLITS.index(split)) & (division.codes == UNUSED)).sum()
    new = rows.copy()
    for history in known if split != "train" else ():
        new &= ~index.among(history["train"])
    if seen := int(rows.sum() - new.sum()):
        # Such data is the run's own, grown or mixed, so its validation examples are not new either.
        validated = index.among(np.concatenate([history.get("val", history["train"]) for history in known]))
        if split == ALL and (new & ~validated).any():
            new &= ~validated
        log.warning(
            f"Leaving out {rows.sum() - new.sum():,} of the {rows.sum():,} examples to score, "
            f"as training has seen {'it' if seen == 1 else 'them'}."
        )
    counts = {"scored": int(new.sum()), "left_out": int(left_out + rows.sum() - new.sum())}
    return Selection(new, counts if is_checked else counts | {"unchecked": counts["scored"]})


def select_for_evaluation(
    runs: Sequence[SavedRun], config: Config, split: str | None
) -> tuple[Dataset, Selection, Rows | None]:
    """Chooses what `evaluate` scores: a split, by default test, or all of other data that has no splits.

    Last come the run's training examples, if the data is its own.
    """
    run, is_other = runs[0], "data" in config.given
    division, is_own = own_division(run.task, config, run.record, run.history, run.assets)
    if not is_other and not is_own and "languages" not in config.given:
        log.warning("The data has changed since training, so the scores may differ from results.json.")
    # An export keeps no history, but on its own data that follows from the division.
    trained = {"train": division.dataset.index.keys[division.rows("train")]}
    histories = [
        other.history or (trained if is_own and division.is_that_of(other.record) else None) for other in runs
    ]
    if is_own and not run.history and run.record.get("has_seen_held_out"):
        raise JaxcapError(
            f"The run behind {run.folder} started from one that was trained on some of this held-out data, "
            "and an "
            "export cannot tell which.\nSee its results.json, or evaluate the run folder."
        )
    lacking = [
        other
        for other, history in zip(runs, histories, strict=True)
        if other.record.get("has_partial_history") or not history
    ]
    named = split_in(str(config.data).rstrip("/").rpartition("/")[2])
    if (
        is_other
        and not is_own
        and OPEN in division.dataset.index.given
        and split in (None, named if named != "train" else None)
    ):
        if lacking and named not in ("val", "test"):
            raise JaxcapError(
                f"{lacking[0].folder} comes from an export, which keeps no trace of its training texts, and "
                f"{config.data} may hold some.\nGive --split=all if none of it was trained on, "
                "or evaluate the run folder."
            )
        split = ALL
    selection = select(division, split or "test", histories, is_checked=not lacking)
    if lacking:
        log.info("An export cannot tell whether it was trained on these examples, so they count as unchecked")
    return division.dataset, selection, division.rows("train") if is_own else None
