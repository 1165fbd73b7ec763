"""The files that `predict` writes: a table, COCO results or plain text, and attention pictures."""

import collections
import io
import json
import os
import sys
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from jaxcap.data.captions.coco import number_in
from jaxcap.errors import JaxcapError
from jaxcap.files import write_bytes, written_whole
from jaxcap.prediction import Prediction
from jaxcap.runs.output_files import ProtectedFile, as_csv, local_place

_HEADER = ("input", "output", "score", "error")
_KINDS = {".csv": "a .csv table", ".json": "COCO's results as .json", "": "plain text"}


class OutputFile:
    """This gathers `predict`'s outputs, in the format that the file's name asks for."""

    def __init__(self, place: str, suffixes: Collection[str], inputs: Sequence[str]) -> None:
        self.path = local_place("--output", place)
        self._rows: list[Any] = []
        suffix = self.path.suffix.lower()
        self._suffix = suffix if suffix in (".csv", ".json", ".jsonl", ".gz") else ""
        if self._suffix not in suffixes:
            raise JaxcapError(
                f"--output={place}: this run writes {' or '.join(map(_KINDS.__getitem__, suffixes))}. "
                "For JSON lines, use --json > FILE."
            )
        self._file = ProtectedFile(place, any(map(self._is_input, inputs)))

    def add(self, prediction: Prediction) -> None:
        if self._suffix == ".csv":
            further = {
                f"p({label})": chance for label, chance in prediction.probabilities.items()
            } | prediction.aspect_fields
            self._rows += [
                dict(zip(_HEADER, (prediction.input, *output, prediction.error), strict=True)) | further
                for output in prediction.ranked
            ]
        elif self._suffix == ".json":
            self._rows += (
                [] if prediction.error else [(_image_id(prediction), prediction.input, prediction.output)]
            )
        else:
            self._rows.append(f"{one_line(prediction)}\n")

    def write(self) -> None:
        text = io.StringIO()
        if self._suffix == ".csv":
            columns = list(max(self._rows, key=len, default=_HEADER))
            text.write(as_csv([columns, *(map(row.get, columns) for row in self._rows)]))
        elif self._suffix == ".json":
            # Where two files, such as a/1.jpg and b/1.jpg, would share an id, their paths serve instead.
            rows = {name: (image_id, caption) for image_id, name, caption in self._rows}
            counts = collections.Counter(image_id for image_id, _ in rows.values())
            results = [
                {"image_id": key if counts[key] == 1 else name, "caption": caption}
                for name, (key, caption) in rows.items()
            ]
            print(json.dumps(results, indent=2, ensure_ascii=False), file=text)
        else:
            text.writelines(self._rows)
        self._file.write(text.getvalue())

    def _is_input(self, name: str) -> bool:
        try:
            return os.path.samestat(
                self.path.stat(), os.fstat(sys.stdin.fileno()) if name == "-" else Path(name).stat()
            )
        except (OSError, ValueError):
            return False


class AttentionFolder:
    def __init__(self, place: str) -> None:
        self.path = local_place("--attention", place)
        self._uses: collections.Counter[str] = collections.Counter()

    def add(self, prediction: Prediction, name: str) -> None:
        """Writes `NAME.attention.png`, or `NAME.attention-2.png` for a second picture of that name.

        A document gets a page, `NAME.attention.html`.
        """
        if prediction.attention is None:
            raise JaxcapError(
                f"--attention: there is none to draw for {prediction.source.name}. This run's model has no "
                "attention, or the text is too long. Leave the flag out."
            )
        self._uses[name.lower()] += 1
        number = f"-{uses}" if (uses := self._uses[name.lower()]) > 1 else ""
        if prediction.sentences:
            page = f'<!DOCTYPE html>\n<meta charset="utf-8">\n<title>Attention</title>\n{prediction.html()}'
            write_bytes(self.path / f"{name}.attention{number}.html", page.encode())
            return
        with written_whole(self.path / f"{name}.attention{number}.png") as scratch:
            prediction.picture().save(scratch)


def one_line(prediction: Prediction) -> str:
    """Returns the outputs with tabs between them, or a label with its probability. An error gives nothing."""
    texts = [" ".join(text.split()) for text, _ in prediction.ranked if text is not None]
    return "\t".join(
        [
            *texts,
            *(
                f"{prediction.probabilities[str(prediction.output)]:.4f}"
                for _ in texts
                if prediction.probabilities
            ),
        ]
    )


def _image_id(prediction: Prediction) -> int | str:
    """Returns the id that the image came with, or the number in its name, or else its name."""
    path = Path(prediction.input)
    return next(
        found for found in (prediction.source.image_id, number_in(path), path.name) if found is not None
    )
