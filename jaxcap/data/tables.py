"""Reading CSV, TSV and JSONL tables as people save them, with a line number for every row."""

import csv
import gzip
import io
import json
import logging
import re
import statistics
import zlib
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from jaxcap.errors import JaxcapError, UnfitFlag, name_some

logger = logging.getLogger(__name__)

MAX_LINE_LENGTH = 10_000_000
JSONL_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", *JSONL_SUFFIXES)
HEADER_WITHIN_LINES = 30
QUOTED = r'"(?:[^"]++|"")*+"'
_DELIMITERS = "\t,;|"
_BLANK = _DELIMITERS + ' "\n'
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods", ".numbers")


class Row(NamedTuple):
    line: int
    cells: dict[str, Any]  # Text, or any JSON value. A JSONL row may lack some columns.


@dataclass(frozen=True)
class Table:
    path: Path
    columns: tuple[str, ...]
    rows: list[Row]
    has_header: bool = True
    """Without one, the columns are named 1, 2 and so on."""
    header: tuple[str, ...] = ()
    """Its cells, with the empty ones that `columns` leaves out."""

    def find_column(self, names: Collection[str], cure: str) -> str | None:
        """The one column that has any of these names, whatever its letter case and spacing."""
        keys = {column_key(name) for name in names}
        found = [column for column in self.columns if column_key(column) in keys]
        if len(found) > 1:
            raise JaxcapError(f"{self.path} has several columns that fit: {name_some(found, 20)}. {cure}")
        return found[0] if found else None

    def choose_column(self, flag: str, chosen: str | None, usual: Collection[str] = ()) -> str:
        """The column that the user chose with `flag`, or else the one with a usual name."""
        if chosen is not None and self.columns.count(chosen) == 1:
            return chosen
        cure = f"Choose one with {flag}." if chosen is None else "Give each its own name."
        if column := self.find_column(usual if chosen is None else [chosen], cure):
            return column
        raise UnfitFlag(
            f"{self.path} has no column for {flag}{'' if chosen is None else '=' + chosen}. "
            f"Its columns are: {name_some([column[:40] for column in self.columns], 20)}.\n"
            f"Choose one with {flag} or, if the file has no header, add a first line that names the columns.",
            flag,
        )


def column_key(name: str) -> str:
    """What `File Name`, `file_name` and `filename` have in common."""
    return re.sub(r"[\s_-]+", "", name).casefold()


def content_suffix(path: Path) -> str:
    """`.csv` for both `a.CSV` and `a.csv.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def refuse_workbook(path: Path) -> None:
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise JaxcapError(f"{path} is a workbook. Save the sheet as 'CSV UTF-8'.")


def read_lines(
    source: Path | BinaryIO,
    encoding: str | None = None,
    *,
    only_utf8: bool = False,
    newline: str | None = None,
) -> Iterator[str]:
    """The lines of a plain or gzipped text file. Only CR and LF end a line: U+0085 and its kind are text."""
    path = source if isinstance(source, Path) else Path("standard input")
    refuse_workbook(path)
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with (
            opener(path, "rb") if isinstance(source, Path) else source as raw,
            io.TextIOWrapper(raw, encoding or "utf-8", newline=newline) as file,
        ):
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_LENGTH + 1), ""), 1):
                if len(line) > MAX_LINE_LENGTH:
                    raise JaxcapError(
                        f"{path}, line {number}: over the limit of {MAX_LINE_LENGTH:,} characters. "
                        "Give each record its own line."
                    )
                yield line.removeprefix("\ufeff")  # Files joined end to end have a BOM in the middle too.
    except UnicodeError:
        flag = "" if only_utf8 else ", or name its encoding, as in --encoding=cp1252 or --encoding=utf-16"
        raise JaxcapError(f"{path} is not {encoding or 'UTF-8'} text. Save it as UTF-8{flag}.") from None
    except LookupError:
        raise JaxcapError(f"--encoding={encoding} is not a text encoding; try cp1252 or utf-16.") from None
    except (OSError, EOFError, zlib.error) as error:
        raise JaxcapError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def unquote(cell: str) -> str:
    """Takes off the quotes that a spreadsheet puts around a whole cell. Any others are text."""
    cell = cell.strip()
    return cell[1:-1].replace('""', '"').strip() if re.fullmatch(QUOTED, cell) else cell


def read_table(
    path: Path,
    *,
    encoding: str | None = None,
    likely_columns: Collection[str] = (),
    headerless: Callable[[list[str]], tuple[int, str] | None] = lambda head: None,
) -> Table:
    """`likely_columns`, the names that the caller will ask for, tell the header from a title above it.

    `headerless` looks at the first lines that are not empty. If they hold no header, it gives the index
    of the first that is data, and the delimiter.
    """
    lines = list(read_lines(path, encoding))
    if not any(line.strip() for line in lines):
        raise JaxcapError(f"{path} is empty.")
    if content_suffix(path) in JSONL_SUFFIXES:
        return _read_jsonl(path, lines)
    filled, stated = _head(lines)
    if bare := filled and headerless([lines[index] for index in filled]):
        start, delimiter = filled[bare[0]], stated or bare[1]
        _warn_above(path, filled, start, "first row")
    else:
        start, delimiter = find_start(path, lines, likely_columns)
    rows = [(line, cells) for line, cells in _split_rows(path, lines, start, delimiter) if any(cells)]
    if not rows:
        raise JaxcapError(f"{path} is empty.")
    if bare:
        width = statistics.mode(len(cells) for _, cells in rows)
        numbered = _name_cells(path, [str(number + 1) for number in range(width)], rows, delimiter)
        return Table(path, numbered.columns, numbered.rows, has_header=False)
    (_, header), *rows = rows
    if len(header) == 1 and (repeats := [line for line, cells in rows if cells == header]):
        logger.warning("%s: skipped line %s, as a repeat of the header.", path, name_some(repeats))
    return _name_cells(path, header, [row for row in rows if row[1] != header], delimiter)


def _read_jsonl(path: Path, lines: list[str]) -> Table:
    rows = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            cells = json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise JaxcapError(
                f"{path}, line {number}: not valid JSON ({cause}). Each line must hold one whole object."
            ) from None
        if not isinstance(cells, dict):
            raise JaxcapError(
                f"{path}, line {number}: not a JSON object. Each line must hold one, in braces."
            )
        rows.append(Row(number, cells))
    return Table(path, tuple({column: None for row in rows for column in row.cells}), rows)


def find_start(
    path: Path, lines: list[str], likely_columns: Collection[str], least: int = 1
) -> tuple[int, str]:
    """The index of the table's first line, and its delimiter: those that show the most likely columns.

    Fewer than `least` of them count for nothing.
    """
    filled, stated = _head(lines)
    likely = {column_key(name) for name in likely_columns}

    def fit(choice: tuple[int, str]) -> tuple[int, int, int]:
        index, delimiter = choice
        cells = cells_in(lines[index], delimiter)
        found = len(likely & {column_key(cell[:200]) for cell in cells})
        return found * (found >= least), -index, len(cells)

    choices = [(index, delimiter) for index in filled for delimiter in stated or _DELIMITERS]
    start, delimiter = max(choices, key=fit, default=(len(lines), ","))
    _warn_above(path, filled, start, "header")
    return start, delimiter


def _head(lines: list[str]) -> tuple[list[int], str | None]:
    """The indices of the lines at which a table may start, and the delimiter that a `sep=` line states."""
    # The limit belongs to the process, and its default is shorter than a long document.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    filled = [index for index, line in enumerate(lines) if line.strip(_BLANK)]
    if filled and (stated := re.match(r'"?sep=([^"\n ])', lines[filled[0]], re.IGNORECASE)):
        return filled[1 : HEADER_WITHIN_LINES + 1], stated[1]
    return filled[:HEADER_WITHIN_LINES], None


def _warn_above(path: Path, filled: list[int], start: int, what: str) -> None:
    if above := [index + 1 for index in filled if index < start]:
        logger.warning("%s: skipped the lines above the %s: %s.", path, what, name_some(above))


def cells_in(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))


def _split_rows(path: Path, lines: list[str], start: int, delimiter: str) -> list[tuple[int, list[str]]]:
    """Each row's first line number and its cells."""
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, suspects, done, broken = [], [], start, False
    try:
        for cells in reader:
            spanned = lines[done : start + reader.line_num]
            # Two stray quotes make valid CSV of the rows between them.
            if len(spanned) > 1 and all(line.count(delimiter) == len(cells) - 1 > 0 for line in spanned):
                suspects.append(done + 1)
            rows.append((done + 1, [cell.strip() for cell in cells]))
            done += len(spanned)
    except csv.Error:
        broken = True
    if delimiter in "\t|" and (broken or suspects):  # Many such files have no quoting: quotes are text.
        numbered = enumerate(lines[start:], start + 1)
        return [(number, [unquote(cell) for cell in line.split(delimiter)]) for number, line in numbered]
    if broken:
        raise JaxcapError(
            f"{path}, line {done + 1}: a cell opens with a quote and does not end with one. "
            'Put the whole cell in quotes, and write each quote inside it as "".'
        )
    if suspects:
        logger.warning(
            "%s: a stray quote may have joined several rows into one cell; check line %s.",
            path,
            name_some(suspects),
        )
    return rows


def _name_cells(path: Path, header: list[str], rows: list[tuple[int, list[str]]], delimiter: str) -> Table:
    named = max(index + 1 for index, column in enumerate(header) if column)
    # Some programs end every row with a delimiter; one row wider than the rest has had its cells shifted.
    widest = max(len(header), min((len(cells) for _, cells in rows), default=0))
    for line, cells in rows:
        if len(cells) > widest or any(cells[named:]):
            raise JaxcapError(
                f"{path}, line {line}: {len(cells)} cells, but the table has {named} columns. "
                f"Put text that contains {delimiter!r} in double quotes."
            )
    if short := [line for line, cells in rows if len(cells) < named]:
        logger.warning(
            "%s: too few cells on line %s; the rest are read as empty. Text with a line break needs quotes.",
            path,
            name_some(short),
        )
    padding = [""] * named
    return Table(
        path,
        tuple(column for column in header if column),
        [Row(line, dict(zip(header[:named], cells + padding, strict=False))) for line, cells in rows],
        header=tuple(header),
    )
