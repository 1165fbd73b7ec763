"""A CSV, TSV or JSONL table with a column of images and one of captions."""

import ast
import contextlib
import math
import re
from pathlib import Path
from typing import Any

from jaxcap.data.captions.records import Record, warn_skipped
from jaxcap.data.splits import split_named
from jaxcap.data.tables import Table, column_key, read_table
from jaxcap.errors import JaxcapError

IMAGE_COLUMNS = (
    *("image", "images", "image_name", "image_path", "image_file", "image_file_name", "img", "img_path"),
    *("file", "file_name", "file_path", "path", "photo", "picture"),
)
ID_COLUMNS = ("image_id", "img_id", "photo_id")
_CAPTION_COLUMNS = ("caption", "captions", "text", "sentence", "sentences", "description", "comment", "raw")
_SWALLOWED_ROW = re.compile(r"\.(jpe?g|png|webp)\"? *([,;|\t]|$)", re.IGNORECASE | re.MULTILINE)


def read_caption_table(
    file: Path,
    image_column: str | None,
    caption_column: str | None,
    group_column: str | None,
    encoding: str | None,
) -> list[Record]:
    chosen = filter(None, (image_column, caption_column, group_column))
    likely = (*chosen, *IMAGE_COLUMNS, *ID_COLUMNS, *_CAPTION_COLUMNS)
    table = read_table(file, encoding=encoding, likely_columns=likely)
    # An id serves as the file's name only where no column gives the name itself.
    has_names = {column_key(name) for name in IMAGE_COLUMNS} & {column_key(name) for name in table.columns}
    images = table.choose_column("--columns.image", image_column, IMAGE_COLUMNS if has_names else ID_COLUMNS)
    caption_columns = _caption_columns(table, caption_column)
    if images in caption_columns:
        raise JaxcapError(f"{file}: '{images}' cannot be both --columns.image and --columns.caption.")
    groups = None if group_column is None else table.choose_column("--columns.group", group_column)
    splits = table.find_column(["split"], "Keep one.")

    records, nameless = [], []
    for line, cells in table.rows:
        where = f"{file}, line {line}"
        name, group, word = (
            cell_text(where, cells.get(key)) if key else "" for key in (images, groups, splits)
        )
        captions = [cell_text(where, value) for key in caption_columns for value in _as_list(cells.get(key))]
        if any(_SWALLOWED_ROW.search(caption.partition("\n")[2]) for caption in captions):
            raise JaxcapError(
                f"{where}: a quote is not closed, so the caption runs on into other rows. Close it."
            )
        if word and not split_named(word):
            raise JaxcapError(f"{where}: the split is {word!r:.40}. Use train, val or test.")
        if len(caption_columns) > 1:  # Images with fewer captions leave the last columns empty.
            captions = list(filter(None, captions))
        if name:
            records.append(Record(name, captions, split_named(word), group or None))
        else:
            nameless.append(f"line {line}")
    warn_skipped(file, "rows that name no image", nameless)
    return records


def _caption_columns(table: Table, chosen: str | None) -> list[str]:
    """One column, or all of caption_1, caption_2 and so on."""
    family = [column for column in table.columns if re.fullmatch(r"caption\d*", column_key(column))]
    if chosen is None and len(set(map(column_key, family))) == len(family) > 1:
        return family
    return [table.choose_column("--columns.caption", chosen, _CAPTION_COLUMNS)]


def _as_list(cell: Any) -> list[Any]:
    if isinstance(cell, str) and cell.startswith(("['", '["')):  # How pandas writes a list into a CSV.
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            cell = ast.literal_eval(cell)
    return list(cell) if isinstance(cell, list | tuple) else [cell]


def cell_text(where: str, value: Any) -> str:
    if isinstance(value, dict | list | bool):
        raise JaxcapError(f"{where}: expected text, but found {value!r:.60}. Check the --columns flags.")
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value).strip()
