"""Pairs from a TSV or CSV, with or without a header."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxcap.data.parallel.lines import Pair, read_sentences
from jaxcap.data.splits import SPLITS, split_named
from jaxcap.data.tables import HEADER_WITHIN_LINES, QUOTED, Table, column_key, content_suffix, find_start
from jaxcap.errors import JaxcapError

Sides = tuple[str | None, str | None]
"""Of the source, and of the target."""
_FLAGS = ("--columns.source", "--columns.target")
_CELL = rf'(?: *{QUOTED} *|[^"\t\n]*)'
_QUOTED_ROW = re.compile(rf"{_CELL}(?:\t{_CELL})*")
_MOST_LINES_IN_A_ROW = 20
_USUAL = (("source", "src"), ("target", "tgt", "trg", "translation"))
_NAMES = {
    "ar": "arabic ara", "cs": "czech ces", "de": "german deutsch deu", "en": "english eng",
    "es": "spanish español spa", "fr": "french français fra", "hi": "hindi hin", "it": "italian italiano ita",
    "ja": "japanese jpn", "ko": "korean kor", "nl": "dutch nld", "pl": "polish pol", "pt": "portuguese por",
    "ru": "russian rus", "tr": "turkish tur", "zh": "chinese zho",
}  # fmt: skip


class PairTable:
    def __init__(self, path: Path, languages: Sides, chosen: Sides, encoding: str | None) -> None:
        self.path, self.encoding = path, encoding
        head = [f"{line}\n" for line in itertools.islice(self._lines(), HEADER_WITHIN_LINES)]
        own = [[code, *_NAMES.get(code.lower(), "").split()] if code else [] for code in languages]
        known = [*_NAMES, *" ".join(_NAMES.values()).split(), *itertools.chain(*_USUAL, *own)]
        known += [name for name in chosen if name and not name.isdecimal()]
        self.start, self.delimiter = find_start(path, head, known, least=2)
        is_header = _is_header(head[self.start : self.start + 1], self.delimiter, known)
        if not is_header and (content_suffix(path) != ".csv" or "\t" in "".join(head[:1])):
            self.delimiter = "\t"  # commas in sentences must not pass for columns
        self.is_quoted = self.delimiter != "\t" or _has_spreadsheet_quotes(self._lines())
        first = next(self._rows(), None)
        if first is None:
            raise JaxcapError(f"{path} is empty.")
        line, self.header = first[0], first[1] if is_header else None
        self.width = len(_trimmed(first[1]))
        if self.width < 2:
            raise JaxcapError(
                f"{path}, line {line}: there is one column, and a table of pairs needs two.\n"
                "Without a header that names the languages, every line needs a tab between its two sentences."
            )
        self.split_column = None
        if self.header:
            table = Table(path, tuple(self.header), [])
            usual = [
                names if table.find_column(names, f"Choose one with {flag}.") else otherwise
                for names, otherwise, flag in zip(own, _USUAL, _FLAGS, strict=True)
            ]
            self.columns = [
                self._numbered(flag, name)
                if name and name.isdecimal() and name not in self.header
                else self.header.index(table.choose_column(flag, name, names))
                for flag, name, names in zip(_FLAGS, chosen, usual, strict=True)
            ]
            if column := table.find_column(["split"], "Keep one."):
                self.split_column = self.header.index(column)
        else:
            self.columns = self._by_position(languages, chosen)
        if self.columns[0] == self.columns[1]:
            raise JaxcapError(f"{path}: {' and '.join(_FLAGS)} name the same column.")

    def pairs(self) -> Iterator[Pair]:
        for line, cells in self._rows():
            if cells == self.header:
                continue
            if len(_trimmed(cells)) > self.width or len(cells) <= max(self.columns):
                raise JaxcapError(
                    f"{self.path}, line {line}: {len(cells)} cells, where the first row has {self.width}. "
                    f"Each row needs a line of its own, and no sentence may hold a bare {self.delimiter!r}."
                )
            yield Pair(line, cells[self.columns[0]], cells[self.columns[1]], self._split(line, cells))

    def _split(self, line: int, cells: list[str]) -> str | None:
        if self.split_column is None:
            return None
        word = "".join(cells[self.split_column : self.split_column + 1])
        if split := split_named(word):
            return split
        raise JaxcapError(f"{self.path}, line {line}: the split {word!r} is none of {', '.join(SPLITS)}.")

    def _by_position(self, languages: Sides, chosen: Sides) -> list[int]:
        if any(chosen) or self.width > 2:
            if not all(chosen):
                raise JaxcapError(
                    f"{self.path} has {self.width} columns, and no header that names the languages. "
                    "Number both sides, as in --columns.source=1 --columns.target=2."
                )
            return [self._numbered(flag, str(name)) for flag, name in zip(_FLAGS, chosen, strict=True)]
        backwards = rf"(?<![a-z]){languages[1]}[-_.]{languages[0]}(?![a-z])"
        return [1, 0] if re.search(backwards, self.path.name, re.IGNORECASE) else [0, 1]

    def _numbered(self, flag: str, name: str) -> int:
        if not (name.isdecimal() and 1 <= int(name) <= self.width):
            raise JaxcapError(
                f"{flag}={name}: {self.path} has no such column. Give a number from 1 to {self.width}."
            )
        return int(name) - 1

    def _lines(self) -> Iterator[str]:
        return (line.replace("\r", " ") for line in read_sentences(self.path, self.encoding))

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        lines = (f"{line}\n" for line in itertools.islice(self._lines(), self.start, None))
        quoting: Any = csv.QUOTE_MINIMAL if self.is_quoted else csv.QUOTE_NONE
        reader = csv.reader(
            lines, delimiter=self.delimiter, quoting=quoting, skipinitialspace=True, strict=True
        )
        line = self.start + 1
        try:
            for row in reader:
                if any(cells := [cell.strip() for cell in row]):
                    yield line, cells
                line = self.start + reader.line_num + 1
        except csv.Error as error:
            raise JaxcapError(
                f"{self.path}, line {line}: {error}. "
                'Put a cell that holds a quote in quotes, and write each quote inside it as "".'
            ) from None


def _has_spreadsheet_quotes(lines: Iterator[str]) -> bool:
    """A spreadsheet puts every cell that holds a quote in quotes. A corpus has them as text."""
    for line in lines:
        row = [line]
        while sum(part.count('"') for part in row) % 2 and len(row) < _MOST_LINES_IN_A_ROW:
            row.append(next(lines, ""))
        # A quotation that runs over several pairs looks like one cell, but each of its lines has a tab.
        is_pairs = len(row) > 1 and all("\t" in part for part in row)
        if '"' in line and (is_pairs or not _QUOTED_ROW.fullmatch("\n".join(row))):
            return False
    return True


def _is_header(lines: Sequence[str], delimiter: str, known: Sequence[str]) -> bool:
    """It takes two names, since one word, such as "English", may well be a sentence."""
    cells = next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True), [])
    return len({column_key(cell) for cell in cells} & {column_key(name) for name in known}) >= 2


def _trimmed(cells: list[str]) -> list[str]:
    """Without the empty cells that some programs put after the last column."""
    return cells[: max(index for index, cell in enumerate(cells) if cell) + 1]
