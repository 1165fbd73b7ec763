"""Predictions as files: a table, COCO's results, and attention pictures."""

import collections
import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path

from jaxcap.data.captions import coco_image_id
from jaxcap.errors import JaxcapError, name_some
from jaxcap.files import is_remote, read_bytes, write_bytes, write_json, writing, written_whole
from jaxcap.tasks.captioning.inputs import Input
from jaxcap.tasks.captioning.prediction import Prediction

_HEADER = ("input", "output", "score", "error")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class OutputFile:
    """Checks all that it can before the work starts, and writes the file whole at the end."""

    def __init__(self, place: str, inputs: Sequence[Input], n_best: int, run_folder: Path) -> None:
        self.path = _local("--output", place)
        self._is_coco = self.path.suffix.lower() == ".json"
        if not self._is_coco and self.path.suffix.lower() != ".csv":
            raise JaxcapError(f"--output={place}: end it in .csv for a table, or in .json for COCO's format.")
        if self._is_coco and n_best > 1:
            raise JaxcapError("COCO's format holds one caption an image. Use a .csv, or --decode.n_best=1.")
        is_runs_own = self.path.resolve() == run_folder.resolve() / "results.json"
        if is_runs_own or (self.path.exists() and not self._holds_predictions()):
            raise JaxcapError(f"--output={place} would overwrite other content. Choose another name.")
        self._ids = _image_ids(inputs) if self._is_coco else []
        self._rows: list[list[tuple[str, str | None, float | None, str | None]]] = []
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)

    def add(self, prediction: Prediction) -> None:
        outputs = [(prediction.output, prediction.score), *prediction.alternatives]
        self._rows.append([(prediction.input, text, score, prediction.error) for text, score in outputs])

    def write(self) -> None:
        if self._is_coco:
            captions = zip(self._ids, (rows[0][1] for rows in self._rows), strict=True)
            write_json(
                self.path, [{"image_id": id, "caption": text} for id, text in captions if text is not None]
            )
            return
        table = io.StringIO()
        cells = (map(_inert, row) for rows in self._rows for row in rows)
        csv.writer(table).writerows([_HEADER, *cells])
        write_bytes(self.path, table.getvalue().encode(errors="backslashreplace"))

    def _holds_predictions(self) -> bool:
        """An earlier output may be replaced. Captions, annotations and a run's files may not."""
        content = read_bytes(self.path).strip()
        if self._is_coco:
            return not content or _is_coco_results(content)
        return not content or content.startswith(",".join(_HEADER).encode())


class AttentionFolder:
    def __init__(self, place: str) -> None:
        self.path = _local("--attention", place)
        self._uses: collections.Counter[str] = collections.Counter()

    def add(self, prediction: Prediction) -> None:
        """Writes `NAME.attention.png`, or `NAME.attention-2.png` for a second photograph of that name."""
        if prediction.attention is None:
            raise JaxcapError("--attention: this run's model has no attention to draw. Leave the flag out.")
        stem = "stdin" if prediction.input == "-" else Path(prediction.input).stem
        self._uses[stem.lower()] += 1
        number = f"-{uses}" if (uses := self._uses[stem.lower()]) > 1 else ""
        with written_whole(self.path / f"{stem}.attention{number}.png") as scratch:
            prediction.picture().save(scratch)


def _is_coco_results(content: bytes) -> bool:
    try:
        entries = json.loads(content)
        ids = {entry["image_id"] for entry in entries if entry.keys() == {"image_id", "caption"}}
    except (ValueError, TypeError, AttributeError, RecursionError):
        return False
    return isinstance(entries, list) and len(ids) == len(entries)


def _local(flag: str, place: str) -> Path:
    if is_remote(place):
        raise JaxcapError(f"{flag}={place}: give a path on this machine.")
    return Path(place).expanduser()


def _image_ids(inputs: Sequence[Input]) -> list[int | None]:
    ids = [_id_in(Path(each.name)) if each.image_id is None else each.image_id for each in inputs]
    if unnumbered := [each.name for each, id in zip(inputs, ids, strict=True) if id is None]:
        raise JaxcapError(
            f"COCO's format needs a whole number for each image, and these names hold none: "
            f"{name_some(unnumbered)}.\nGive an image_info file as the input, or end --output in .csv."
        )
    if repeated := [id for id, count in collections.Counter(ids).items() if count > 1]:
        raise JaxcapError(f"Several inputs have the same image id: {name_some(repeated)}. Keep one of each.")
    return ids


def _id_in(name: Path) -> int | None:
    return int(name.stem) if name.stem.isdecimal() else coco_image_id(name)


def _inert(cell: str | float | None) -> str | float | None:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
