"""Predictions as files: a table, and attention pictures."""

import collections
import csv
import dataclasses
import io
import re
from pathlib import Path

from jaxcap.errors import JaxcapError
from jaxcap.files import is_remote, read_bytes, write_bytes, writing, written_whole
from jaxcap.tasks.prediction import Prediction
from jaxcap.tasks.run_folder import is_part_of_run

_HEADER = ("input", "output", "score", "error")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class OutputFile:
    """Checks all that it can before the work starts, and writes the file whole at the end."""

    def __init__(self, place: str) -> None:
        self.path = _local("--output", place)
        self.predictions: list[Prediction] = []
        is_taken = self.path.exists() and read_bytes(self.path).strip() and not self.may_replace()
        if is_taken or is_part_of_run(self.path):
            raise JaxcapError(f"--output={place} would overwrite other content. Choose another name.")
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)

    def may_replace(self) -> bool:
        """An earlier output may be replaced. Data and a run's files may not."""
        raise NotImplementedError

    def add(self, prediction: Prediction) -> None:
        bare = dataclasses.replace(
            prediction, tokens=(), source_tokens=(), sentences=(), attention=None, _photograph=None
        )
        self.predictions.append(bare)

    def write(self) -> None:
        raise NotImplementedError


class TableFile(OutputFile):
    def may_replace(self) -> bool:
        return read_bytes(self.path).strip().startswith(",".join(_HEADER).encode())

    def write(self) -> None:
        table = io.StringIO()
        further = next((list(_further(each)) for each in self.predictions if not each.error), [])
        rows = (
            (each.input, *output, each.error, *map(_further(each).get, further))
            for each in self.predictions
            for output in each.ranked
        )
        csv.writer(table).writerows([map(_inert, (*_HEADER, *further)), *(map(_inert, row) for row in rows)])
        write_bytes(self.path, table.getvalue().encode(errors="backslashreplace"))


class AttentionFolder:
    def __init__(self, place: str) -> None:
        self.path = _local("--attention", place)
        self._uses: collections.Counter[str] = collections.Counter()

    def add(self, prediction: Prediction, name: str) -> None:
        """Writes `NAME.attention.png`, or `NAME.attention-2.png` for a second picture of that name.

        A document gets a page, `NAME.attention.html`.
        """
        if prediction.attention is None:
            raise JaxcapError("--attention: this run's model has no attention to draw. Leave the flag out.")
        self._uses[name.lower()] += 1
        number = f"-{uses}" if (uses := self._uses[name.lower()]) > 1 else ""
        if prediction.sentences:
            page = f'<!DOCTYPE html>\n<meta charset="utf-8">\n<title>Attention</title>\n{prediction.html()}'
            write_bytes(self.path / f"{name}.attention{number}.html", page.encode())
            return
        with written_whole(self.path / f"{name}.attention{number}.png") as scratch:
            prediction.picture().save(scratch)


def _further(prediction: Prediction) -> dict[str, str | float]:
    return {
        f"p({label})": chance for label, chance in prediction.probabilities.items()
    } | prediction.aspect_fields


def _local(flag: str, place: str) -> Path:
    if is_remote(place):
        raise JaxcapError(f"{flag}={place}: give a path on this machine.")
    return Path(place).expanduser()


def _inert(cell: str | float | None) -> str | float | None:
    """A spreadsheet would run text that starts like a formula. A signed number, such as a label, is none."""
    is_formula = (
        isinstance(cell, str)
        and cell.startswith(_FORMULA_STARTS)
        and not re.fullmatch(r"[+-]\d+(\.\d+)?", cell)
    )
    return f"'{cell}" if is_formula else cell
