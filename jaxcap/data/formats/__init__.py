"""Tables that are not delimited text.

Each format's module yields its records, and `Table` reads them alike.
"""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from jaxcap.data.formats import fasttext, json_records, parquet, tmx, webdataset
from jaxcap.data.formats.records import Records
from jaxcap.data.splits import split_in
from jaxcap.data.text import SHEET_SUFFIXES, content_suffix

JSONL_SUFFIXES = (".jsonl", ".ndjson")
TEXT_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", *JSONL_SUFFIXES)
SHARD_SUFFIXES = (".parquet", ".tar", ".tgz")
"""These may hold images, and a folder of them is one set."""

_READERS: dict[str, Callable[[Path, str | None], Records]] = {
    **dict.fromkeys((*JSONL_SUFFIXES, ".json"), json_records.read),
    **dict.fromkeys((".tar", ".tgz"), webdataset.read),
    ".parquet": parquet.read,
    ".tmx": tmx.read,
}


def open_records(file: Path, encoding: str | None) -> Records | None:
    """Returns a file's records, or None if it has rows of cells, as CSV and workbooks do."""
    if reader := _READERS.get(content_suffix(file)):
        return reader(file, encoding)
    return fasttext.read(file, encoding) if fasttext.is_fasttext(file, encoding) else None


def is_table(file: Path, encoding: str | None = None) -> bool:
    suffix = content_suffix(file)
    if suffix == ".json":
        return json_records.holds_records(file, encoding)
    return suffix in (*TEXT_TABLE_SUFFIXES, *SHEET_SUFFIXES, *_READERS) or fasttext.is_fasttext(
        file, encoding
    )


def tables_among(files: Iterable[Path], encoding: str | None = None) -> list[Path]:
    """Returns the tables to read.

    Beside a text table, a workbook or the like counts only for another split.
    """
    tables = [file for file in files if file.is_file() and is_table(file, encoding)]
    covered = {split_in(file.name) for file in tables if content_suffix(file) in TEXT_TABLE_SUFFIXES}
    return [
        file
        for file in tables
        if content_suffix(file) in TEXT_TABLE_SUFFIXES
        or not covered
        or split_in(file.name) not in {None, *covered}
    ]


def shard_family(name: str) -> str:
    """Returns what `train-00000-of-00002.parquet` and its other shards have in common. Other names stay."""
    if content_suffix(Path(name)) not in SHARD_SUFFIXES:
        return name
    return re.sub(
        r"(?<!\d)(?!(?:19|20)\d\d\.)\d+(?:-of-\d+)?(?:-[0-9a-f-]{8,})?(?=(?:\.[a-z]+)+$)", "#", name.lower()
    )
