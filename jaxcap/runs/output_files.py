"""Files of outputs. One replaces only what jaxcap wrote, and a user's text in it is never a formula."""

import csv
import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from jaxcap import run_files
from jaxcap.errors import JaxcapError
from jaxcap.files import cache_folder, digest_of, is_remote, read_bytes, write_bytes, writing
from jaxcap.metrics.corpus import ScoredExample

_FORMULA_START = re.compile(
    r"""(?:^(?=[\t\r])|(?:^|(?<=[;\t\r\n]))(?="*(?:[ "]*=|[-+@])))(?![+-]\d+(?:[.,]\d+)?(?:$|[;\t\r\n]))"""
)
"""Where a spreadsheet would start a formula, be its separator a comma, a semicolon or a tab.

One that expects semicolons ignores the quotes of every cell but a line's first. A signed number is none.
"""


class ProtectedFile:
    """This checks all that it can before the work starts, and is written whole at the end."""

    def __init__(self, place: str, is_input: bool = False) -> None:
        self.path = local_place("--output", place)
        if self.path.exists() and not self.path.is_file():
            raise JaxcapError(f"--output={place} is no ordinary file. Give a file's name.")
        content = read_bytes(self.path) if self.path.exists() else b""
        is_in_run = any(
            (self.path.parent / name).exists() for name in (run_files.PROGRESS, run_files.WEIGHTS)
        )
        is_taken = content.strip() and (is_input or not self._receipt(content).exists())
        if is_taken or (is_in_run and self.path.name in run_files.ALL):
            raise JaxcapError(
                f"--output={place} would overwrite other content. Choose another name, or delete that file."
            )
        with writing(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)

    def write(self, text: str) -> None:
        content = text.encode(errors="backslashreplace")
        write_bytes(self._receipt(content), b"")
        write_bytes(self.path, content)

    def _receipt(self, content: bytes) -> Path:
        """Returns the file in the cache whose presence says that jaxcap wrote this content here."""
        return cache_folder() / "outputs" / digest_of(bytes(self.path.resolve()) + content)


class ExampleFile:
    """This is `evaluate --output`, with a row for each example."""

    def __init__(self, place: str) -> None:
        if Path(place).suffix.lower() not in (".csv", ".jsonl"):
            raise JaxcapError(f"--output={place}: give a .csv or a .jsonl file.")
        self._file = ProtectedFile(place)

    def write(self, examples: Sequence[ScoredExample]) -> None:
        if not examples:
            raise JaxcapError("--output: this split has no references, so no example has a score of its own.")
        has_parts = any(example.part for example in examples)
        rows: list[dict[str, Any]] = [
            {"input": e.input, "output": e.output, "references": list(e.references), **e.scores}
            | ({"direction": e.part.rstrip("/")} if has_parts else {})
            for e in examples
        ]
        if self._file.path.suffix.lower() == ".jsonl":
            self._file.write("".join(json.dumps(row) + "\n" for row in rows))
            return
        for row in rows:
            row["references"] = json.dumps(row["references"], ensure_ascii=False)
        self._file.write(as_csv([rows[0], *(row.values() for row in rows)]))


def as_csv(rows: Iterable[Iterable[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows(map(_inert, row) for row in rows)
    return text.getvalue()


def local_place(flag: str, place: str) -> Path:
    if is_remote(place):
        raise JaxcapError(f"{flag}={place}: give a path on this machine.")
    return Path(place).expanduser()


def _inert(cell: Any) -> Any:
    return _FORMULA_START.sub("'", cell) if isinstance(cell, str) else cell
