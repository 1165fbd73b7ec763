"""A sheet of an Excel workbook, as lines of TSV, so that its header is found as any table's is."""

import csv
import datetime
import io
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from jaxcap.data.formats.records import from_extra
from jaxcap.data.text import MAX_EXPANSION, SMALL_FILE_BYTES
from jaxcap.errors import JaxcapError, name_some

MAX_BYTES, _MOST_CELLS = 1_000_000_000, 100_000_000


def sheet_lines(file: Path, sheet: str | None) -> list[str]:
    """Returns a line for each row, whatever line breaks its cells hold. Formulas give their saved values."""
    sheets = _filled_sheets(file)
    chosen = [name for name in sheets if sheet is None or name.casefold() == sheet.casefold()]
    if not sheets:
        return []
    if len(chosen) != 1:
        problem = f"no sheet {sheet}. It has" if sheet else "several sheets:"
        raise JaxcapError(
            f"{file} has {problem} {name_some(list(sheets), 10)}. Choose one with --table.sheet."
        )
    rows, lines = sheets[chosen[0]], []
    width = max(map(len, rows))
    if width * len(rows) > _MOST_CELLS:
        raise JaxcapError(f"{file} spans over {_MOST_CELLS:,} cells. Clear those outside the table.")
    for row in rows:
        line = io.StringIO()
        csv.writer(line, delimiter="\t").writerow(row + [""] * (width - len(row)))
        lines.append(line.getvalue())
    return lines


def _filled_sheets(file: Path) -> dict[str, list[list[str]]]:
    openpyxl, escape = (from_extra(name, "xlsx", file) for name in ("openpyxl", "openpyxl.utils.escape"))
    sheets = {}
    try:
        with zipfile.ZipFile(file) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size > (limit := min(MAX_BYTES, max(SMALL_FILE_BYTES, MAX_EXPANSION * file.stat().st_size))):
            raise JaxcapError(f"{file} is over the limit of {limit:,} bytes, once unpacked. Save it as CSV.")
        with (
            warnings.catch_warnings(action="ignore"),
            file.open("rb") as stream,
        ):  # about styles that it drops
            for sheet in openpyxl.load_workbook(stream, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs state too small a size
                sheets[sheet.title] = [
                    _cells(row, escape.unescape) for row in sheet.iter_rows(values_only=True)
                ]
    except JaxcapError:
        raise
    except Exception as error:  # a damaged workbook makes its parsers raise nearly any type
        raise JaxcapError(
            f"Cannot read {file} as a workbook: {error}. Save the sheet as 'CSV UTF-8'."
        ) from error
    return {name: rows for name, rows in sheets.items() if any(rows)}


def _cells(row: tuple[Any, ...], unescape: Callable[[str], str]) -> list[str]:
    """Returns a row as text, without the empty cells at its end."""
    cells = []
    for value in row:
        if isinstance(value, datetime.datetime) and value.time() == datetime.time():
            value = value.date()
        elif isinstance(value, float) and value.is_integer():
            value = int(value)
        cells.append("" if value is None else unescape(str(value)))
    while cells and not cells[-1]:
        cells.pop()
    return cells
