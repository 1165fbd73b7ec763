"""`jaxcap predict` for the runs that translate."""

import os
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from jaxcap.commands.predict import Work
from jaxcap.data.parallel.lines import read_sentences
from jaxcap.errors import JaxcapError
from jaxcap.files import write_bytes
from jaxcap.remote import local_file
from jaxcap.tasks.outputs import OutputFile, TableFile
from jaxcap.tasks.prediction import Prediction
from jaxcap.tasks.run import Run
from jaxcap.tasks.translation.run import translate_each


def start(trained: Any, partners: list[Any], parsed: Namespace, given: dict[str, Any]) -> Work:
    files = {name: local_file(name) for name in parsed.inputs if name != "-"}
    for name, file in files.items():
        if not os.path.exists(file):  # noqa: PTH110 (a sentence may be too long for Path.exists)
            raise JaxcapError(
                f"There is no file {name!r}. To translate a sentence, pipe it to: predict RUN -"
            )
    output = None
    if parsed.output:
        is_table = parsed.output.lower().endswith(".csv")
        output = (
            TableFile(parsed.output) if is_table else _TextFile(parsed.output, [*files.values()], trained)
        )
    encoding = given.pop("encoding", None)
    sentences = [
        line for name in parsed.inputs for line in read_sentences(files.get(name, sys.stdin.buffer), encoding)
    ]
    predictions = translate_each(trained, sentences, given, partners, with_attention=bool(parsed.attention))
    return Work(
        len(sentences), predictions, output, lambda each, _: _line(each), lambda _, number: f"line-{number}"
    )


def _line(prediction: Prediction) -> str:
    """One line, whatever `n_best` is."""
    return "\t".join(str(text) for text, _ in prediction.ranked)


class _TextFile(OutputFile):
    def __init__(self, place: str, inputs: list[Path], run: Run) -> None:
        if place.lower().endswith((".json", ".jsonl", ".gz")):
            raise JaxcapError(
                f"--output={place}: it is plain text, or a .csv. For JSON, use --json > {place}"
            )
        self._data = Path(run.config.data or "")
        self._kept = {file.resolve() for file in [*inputs, self._data]}
        self._kept |= {
            file.parent / f"{name}.{language}"
            for language in run.config.direction
            for file in self._kept
            for name in (file.name, file.stem)
        }
        super().__init__(place)

    def may_replace(self) -> bool:
        """A text does not show who wrote it, so inputs, their references and the data are told by name."""
        path = self.path.resolve()
        return path not in self._kept and self._data not in (
            path.parent,
            Path(path.parent.name),
            Path(path.name),
        )

    def write(self) -> None:
        write_bytes(self.path, "".join(f"{_line(each)}\n" for each in self.predictions).encode())
