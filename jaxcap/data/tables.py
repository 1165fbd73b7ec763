"""The one reader of tables, in every format. It streams rows, and asks for a flag rather than guess."""

import csv
import itertools
import json
import logging
import math
import re
import reprlib
import statistics
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from jaxcap.config import Config
from jaxcap.data.formats import SHEET_SUFFIXES, open_records
from jaxcap.data.formats.workbook import sheet_lines
from jaxcap.data.text import MAX_LINE_LENGTH, content_suffix, read_lines
from jaxcap.errors import JaxcapError, name_some

log = logging.getLogger(__name__)

HEADER_WITHIN_LINES, _SAMPLE_ROWS = 30, 1000
NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d\d?)?")
_SEPARATORS = "\t;|,"
"""Text is full of commas, so any other separator that fits as well comes first."""
_NOT_AVAILABLE = re.compile(r"NA|N/A|n/a|<NA>|NaN|nan|NULL|null|\\N|#N/A|#(DIV/0|REF|VALUE|NUM)!")
"""R, pandas, databases and spreadsheets write a missing value in these ways."""


class Row(NamedTuple):
    line: int
    cells: list[Any]
    """There is one for each column: text or, in a format of records, any value."""


class Table:
    """A table's separator, quoting and header are settled here. `columns` holds names or numbers."""

    def __init__(
        self,
        path: Path,
        config: Config,
        known_name: Callable[[str], str | None],
        header: Literal["required", "usual", "rare"] = "required",
    ) -> None:
        """`known_name` gives one spelling of each column name that the caller expects, and else None."""
        self.path, self.config, self.has_header = path, config, True
        is_sheet = path.suffix.lower() in SHEET_SUFFIXES
        self._sheet = sheet_lines(path, config.table.sheet) if is_sheet else None
        self._source = None if is_sheet else open_records(path, config.encoding)
        if self._source:
            self.columns = [".".join(field) for field in self._source.fields]
            self.own_names = [field[-1] for field in self._source.fields]
            if not self.columns:
                raise JaxcapError(f"{path} is empty.")
            return
        # The limit belongs to the process, and its default is shorter than a long document.
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
        if is_sheet:
            self.config = config = config.replace({"table.separator": "tab", "table.quotes": True})
        else:
            first_line = next(read_lines(path, config.encoding, newline=""), "")
            self._newline = None if first_line.endswith("\r") else "\n"
        names_found = self._find_start(known_name, header)
        self._quotes = config.table.quotes is not False
        if config.table.quotes is None and self._separator in "\t|":
            self._quotes = self._has_spreadsheet_quotes()
        sample = [row.cells for row in itertools.islice(self._records(), HEADER_WITHIN_LINES)]
        if not sample:
            raise JaxcapError(f"{path} is empty.")
        self.has_header = header == "required" or self._is_header(sample[0], names_found, header)
        if self.has_header:
            self.columns = _without_empty_end(sample[0])
            # Some programs end every row with a separator.
            self._most_cells = max(len(sample[0]), min(map(len, sample[1:]), default=0))
        else:
            self._most_cells = statistics.mode(map(len, sample))
            width = max(len(_without_empty_end(cells)) for cells in sample if len(cells) == self._most_cells)
            self.columns = [str(number + 1) for number in range(width)]
        self.own_names = self.columns
        """A nested field's own name lacks those of the fields around it."""

    def sample(self, may_be_short: Callable[[list[str]], bool] = lambda cells: False) -> list[list[str]]:
        """Returns the first rows as text. A cell that is no text or number, such as an image, is empty."""
        rows = itertools.islice(self.rows(may_be_short), _SAMPLE_ROWS)
        return [
            [str(cell) if isinstance(cell, str | int | float) else "" for cell in row.cells] for row in rows
        ]

    def rows(self, may_be_short: Callable[[list[str]], bool] = lambda cells: False) -> Iterator[Row]:
        """Yields the rows that are not empty, and refuses one with too many or too few cells."""
        if self._source:
            yield from itertools.starmap(Row, self._source.rows())
            return
        width = len(self.columns)
        for line, cells in self._records():
            if self.has_header and _without_empty_end(cells) == self.columns:
                if width == 1 and line > self._start:
                    raise JaxcapError(
                        f"{self.path}, line {line} may be a text, or the header again. Remove it."
                    )
                continue
            is_short = len(cells) < width and not may_be_short(cells)
            if is_short or len(cells) > self._most_cells or any(cells[width:]):
                flag = "" if self._quotes else ", and give --table.quotes=true"
                raise JaxcapError(
                    f"{self.path}, line {line}: {len(cells)} cells, but the table has {width} columns. "
                    f"Put text that holds {self._separator!r} or a line break in double quotes{flag}."
                )
            yield Row(line, (cells + [""] * width)[:width])

    def text(self, line: int, cell: Any) -> str:
        """Returns a cell as text, which is empty for JSON's null."""
        if isinstance(cell, str):
            return cell.strip().replace("\r\n", "\n")
        if isinstance(cell, dict | list | bytes):
            nested = [name for name, own in zip(self.columns, self.own_names, strict=True) if name != own]
            raise JaxcapError(
                f"{self.path}, line {line}: expected text, but found {reprlib.repr(cell):.60}. Check the "
                f"--columns flags{f', which can name {name_some(nested)}' * bool(nested)}."
            )
        if cell is None or (isinstance(cell, float) and math.isnan(cell)):
            return ""
        return json.dumps(cell) if isinstance(cell, bool) else str(cell)

    def value(self, line: int, cell: Any) -> str:
        """Returns a cell as `text` does, where `NA` and its like may stand for a missing value."""
        text = self.text(line, cell)
        if self.config.table.na == "text" or not _NOT_AVAILABLE.fullmatch(text):
            return text
        if self.config.table.na is None:
            raise JaxcapError(
                f"{self.path}, line {line}: {text} may stand for a missing value. "
                "Give --table.na=missing to leave such rows out, or --table.na=text to keep them."
            )
        return ""

    def _find_start(self, known_name: Callable[[str], str | None], header: str) -> int:
        """Settles the separator and the first line below any title. Returns how many known names that has."""
        filled = ((number, line) for number, line in self._lines(1) if line.strip(_SEPARATORS + ' "\r\n'))
        head = dict(itertools.islice(filled, HEADER_WITHIN_LINES))
        separators = self.config.table.separator or _SEPARATORS
        if head and (stated := re.match(r'"?sep=([^"\r\n ])', head[min(head)], re.IGNORECASE)):
            separators = self.config.table.separator or stated[1]
            del head[min(head)]
        if not head:
            raise JaxcapError(f"{self.path} is empty.")
        separators = separators.replace("\\t", "\t").replace("tab", "\t")

        def fit(number: int, separator: str) -> tuple[int, int, int, str]:
            cells = _cells(head[number], separator)
            return len({known_name(cell[:200]) for cell in cells} - {None}), -number, len(cells), separator

        found, start, _, self._separator = max(itertools.starmap(fit, itertools.product(head, separators)))
        self._start = -start
        if header != "required":
            has_header = found and self.config.table.header is not False
            if not has_header or found < 2:
                self._separator = _likeliest_separator(
                    list(head.values()), separators, content_suffix(self.path)
                )
            first_row = self._first_row(head, head[self._start] if has_header and found > 1 else "")
            if has_header and found > 1 and first_row < self._start and self.config.table.header is None:
                raise JaxcapError(
                    f"{self.path}, line {self._start} looks like a header, and line {first_row} like a row.\n"
                    "Delete the lines above if they are a title, "
                    "or give --table.header=true or false for the first."
                )
            if not has_header or first_row < self._start:
                found, self._start = 0, first_row
        if above := [number for number in head if number < self._start]:
            log.warning(f"{self.path}: skipped the title above the table, on line {name_some(above)}.")
        return found

    def _first_row(self, head: dict[int, str], header_line: str) -> int:
        """Returns the first line that is no title. A title is narrower than the header, or fills one cell."""
        rows = {number: _cells(line, self._separator) for number, line in head.items()}
        firsts, width = [cells[0] for cells in rows.values()], max(map(len, rows.values()))
        for number, cells in rows.items():
            in_prose = head[number].count(f"{self._separator} ") * (f"{self._separator} " not in header_line)
            if header_line and len(cells) - in_prose < len(
                _without_empty_end(_cells(header_line, self._separator))
            ):
                continue
            is_row = NUMBER.fullmatch(cells[0]) or firsts.count(cells[0]) > 1 or head[number].count('"') % 2
            is_whole = len(cells) == width and (width == 1 or self.config.table.header is False)
            if sum(map(bool, cells)) > 1 or is_whole or (is_row and not header_line):
                return number
        return min(head)

    def _is_header(self, first: list[str], names_found: int, header: str) -> bool:
        if self.config.table.header is not None:
            return self.config.table.header
        if [cell for cell in first if cell] == [str(number) for number in range(sum(map(bool, first)))]:
            return True  # as pandas heads columns that have no names
        if names_found > 1 and (first[0] == "0" or not NUMBER.fullmatch(first[0])):
            return True
        if header == "rare" and (not names_found or len(first) == 1):
            return bool(names_found)
        # A label that comes again further down its column is data, as is a number.
        others = (row.cells for row in self._records() if row.cells != first)
        if header == "usual" and (
            (NUMBER.fullmatch(first[0]) and not (names_found and first[0] == "0"))
            or any(
                cell and cell == other for cells in others for cell, other in zip(first, cells, strict=False)
            )
        ):
            return False
        flags = [*vars(self.config.columns).values(), *vars(self.config.run_columns).values()]
        by_number = len(first) > names_found and any(map(is_numbered, flags))
        if (
            header == "rare"
            or by_number
            or (names_found and any(cell.endswith((".", "!")) for cell in first))
        ):
            raise JaxcapError(
                f"{self.path}, line {self._start} may be a header or a row: {', '.join(first):.80}\n"
                "Give --table.header=true if it names the columns, or --table.header=false if it is data."
            )
        return True

    def _has_spreadsheet_quotes(self) -> bool:
        """Tells a spreadsheet's TSV, which quotes each cell that holds a quote, from one with no quoting."""
        self._quotes, needs_quotes, has_bare_quote = True, False, False
        unquoted_cell_with_quote = re.compile(
            rf'(?:^|[{self._separator}]) *[^"{self._separator} ][^"{self._separator}]*"'
        )
        try:
            for _, cells, lines in self._parse():
                needs_quotes |= len(lines) > 1 or any(self._separator in cell for cell in cells)
                has_bare_quote |= '"' in lines[0] and bool(unquoted_cell_with_quote.search(lines[0]))
        except _StrayQuote:
            return False
        return needs_quotes or not has_bare_quote

    def _records(self) -> Iterator[Row]:
        for line, cells, _ in self._parse():
            if any(cells := [cell.strip() for cell in cells]):
                yield Row(line, cells)

    def _parse(self) -> Iterator[tuple[int, list[str], list[str]]]:
        """Yields each record's line number, its cells, and the lines that it spans."""
        spanned: list[str] = []

        def lines() -> Iterator[str]:
            for _, text in self._lines(self._start):
                spanned.append(text)
                yield text

        quoting: Any = csv.QUOTE_MINIMAL if self._quotes else csv.QUOTE_NONE
        reader = csv.reader(
            lines(), delimiter=self._separator, quoting=quoting, skipinitialspace=True, strict=True
        )
        line, is_spaced = self._start, self._separator not in ",;"
        try:
            for cells in reader:
                # Two stray quotes make valid CSV of the rows between them. Unless the table was typed with
                # spaces after its separators, ", " is part of a sentence.
                is_spaced |= f"{self._separator} " in spanned[0] and line == self._start
                has_spaces = is_spaced or f'"{self._separator} ' in spanned[-1]
                counts = {
                    text.count(self._separator) - text.count(f"{self._separator} ") * (not has_spaces)
                    for text in spanned[: 99 * (len(spanned) > 1)]
                    if text.strip()
                }
                if counts == {len(cells) - 1} != {0} and self.config.table.quotes is None:
                    raise _StrayQuote(
                        f"{self.path}, line {line}: "
                        f"a quote joins {len(spanned)} lines that each look like a row.\n"
                        "Give --table.quotes=false to read quotes as text, "
                        "or --table.quotes=true for one cell."
                    )
                yield line, cells, spanned
                line += len(spanned)
                spanned.clear()
        except csv.Error:
            raise _StrayQuote(
                f"{self.path}, line {line}: a cell opens with a quote and does not end with one.\n"
                "Give --table.quotes=false to read quotes as text, or double each quote inside a cell."
            ) from None

    def _lines(self, start: int) -> Iterator[tuple[int, str]]:
        """Yields numbered lines. A CR that ends no line is white space, as in WMT's files."""
        lines: Iterable[str] | None = self._sheet
        if lines is None:
            lines = read_lines(self.path, self.config.encoding, newline=self._newline)
        for number, line in itertools.islice(enumerate(lines, 1), start - 1, None):
            yield number, line.replace("\r\n", "\n").replace("\r", " ")


class _StrayQuote(JaxcapError):
    pass


def is_numbered(flag: str | None) -> bool:
    """Tells whether a `--columns` flag gives numbers, as `2` and `2,3` do, rather than names."""
    return bool(flag) and str(flag).replace(",", "").replace(" ", "").isdecimal()


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _without_empty_end(cells: list[str]) -> list[str]:
    return cells[: max(index for index, cell in enumerate(cells) if cell) + 1]


def _likeliest_separator(lines: list[str], separators: str, suffix: str) -> str:
    """Returns the separator that gives the most lines one width, for a table with no known column names."""

    def fit(separator: str) -> tuple[int, int]:
        unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
        widths = [line.count(separator) for line in unquoted if separator in line]
        in_prose = separator in ",;" and all(
            line.count(separator) == line.count(f"{separator} ") for line in unquoted
        )
        if not widths or (in_prose and suffix != ".csv"):
            return 0, 0
        return len(widths) if separator == "\t" else widths.count(statistics.mode(widths)), not in_prose

    return max(separators, key=fit)
