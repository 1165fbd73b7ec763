"""Finding a set's documents, in tables or in a folder for each class."""

import collections
import dataclasses
import logging
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from jaxcap.config import NO_COLUMN, Config
from jaxcap.data.columns import UnclearColumn
from jaxcap.data.dataset import Dataset, text_dataset
from jaxcap.data.documents.records import Document
from jaxcap.data.documents.table import read_documents
from jaxcap.data.formats import (
    SHARD_SUFFIXES,
    SHEET_SUFFIXES,
    TEXT_TABLE_SUFFIXES,
    is_table,
    shard_family,
    tables_among,
)
from jaxcap.data.listing import check_shards, check_splits_read, list_files, named_splits, without_targets
from jaxcap.data.splits import SPLITS, row_split, split_in
from jaxcap.data.text import check_size, content_suffix, read_lines, refuse_workbook
from jaxcap.errors import JaxcapError, name_some

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 4_000_000_000  # Documents are held in memory.
_UNLABELLED = "unsup"
"""The Large Movie Review Dataset has this folder beside those of its classes."""
_LAYOUTS = "Give a table, a folder with train and test tables, or a folder for each class."


def document_dataset(place: Path, config: Config) -> Dataset:
    """Returns the documents that have both a text and a label, in an order that the rows' does not change."""
    if not place.exists():
        raise JaxcapError(f"--data: there is no {place}. {_LAYOUTS}")
    named = named_splits(place, config.splits)
    documents = list(_in_parts(named, config) if named else _documents_at(place, config))
    has_splits = any(document.split for document in documents)
    if has_splits and (unsplit := next((document for document in documents if not document.split), None)):
        raise JaxcapError(f"{unsplit.where} has no split, and other rows have. Write train, val or test.")
    skipped: collections.Counter[str | None] = collections.Counter()
    for part in ("text", "label"):
        lacking = [document for document in documents if not getattr(document, part).strip()]
        if len(lacking) == len(documents):
            raise JaxcapError(f"{place} has no document with a {part}. Check --data and --columns.{part}.")
        if lacking:
            places = name_some([document.where for document in lacking], 3)
            log.warning(f"Left out {len(lacking):,} documents with no {part}: {places}.")
        skipped.update(document.split for document in lacking)
        documents = [document for document in documents if getattr(document, part).strip()]
    documents.sort(
        key=lambda document: (document.split or "", " ".join(document.text.split()), document.label)
    )
    dataset = text_dataset(
        documents,
        [document.text for document in documents],
        [document.split for document in documents],
        config.split_seed,
        groups=[document.group for document in documents],
        content=lambda document: (document.label, document.text),
    )
    return dataclasses.replace(dataset, description="labelled texts", skipped=skipped)


def read_text(file: Path, encoding: str | None) -> str:
    return "".join(read_lines(file, encoding))


def _documents_at(place: Path, config: Config) -> Iterator[Document]:
    if not place.is_dir():
        check_size(place, MAX_FILE_BYTES)
        yield from read_documents(place, config)
        return
    entries = list(dict.fromkeys(place / file.relative_to(place).parts[0] for file in list_files(place)))
    tables = tables_among(entries, config.encoding)
    folders = [entry for entry in entries if entry.is_dir()]
    parts = {table: split for table in tables if (split := split_in(table.name))}
    named = {folder: split for folder in folders if (split := split_in(folder.name))}
    # Folders such as `test_drive` are classes, unless one for training stands beside them.
    if parts or ("train" in named.values() and (len(named) > 1 or len(folders) == 1)):
        parts = {folder: split for folder, split in named.items() if split not in parts.values()} | parts
    if parts and "train" not in parts.values() and len(unnamed := set(tables) - set(parts)) == 1:
        parts[unnamed.pop()] = "train"  # as with data.csv and test.csv
    if len({shard_family(part.name) for part in parts}) > 1 or (parts and not tables):
        _check_unread(place, [entry for entry in entries if entry not in parts], list(parts.values()))
        for split in SPLITS:
            check_shards(place, [part.name for part in parts if parts[part] == split], split)
        yield from _in_parts(parts, config)
    elif len({shard_family(table.name) for table in tables}) == 1 and (parts or len(folders) < 2):
        check_splits_read(place, set(entries) - set(tables), parts.values())
        for table in tables:
            yield from _documents_at(table, config)
    elif len(folders) == 1 and not tables and tables_among(folders[0].iterdir(), config.encoding):
        yield from _documents_at(folders[0], config)  # as Hugging Face keeps its shards under data/
    elif tables:
        found = name_some([entry.name for entry in tables + folders])
        raise JaxcapError(
            f"--data: it is unclear which of {found} in {place} to read.\nGive --data one of them, or name "
            "each split's with --splits.train and --splits.test."
        )
    else:
        yield from _in_class_folders(place, entries, config)


def _in_parts(parts: Mapping[Path, str], config: Config) -> Iterator[Document]:
    """Yields the documents of each split's files or folders, but for a held-out one that has no labels."""
    training = next((part for part, split in parts.items() if split == "train" and part.is_file()), None)
    for part, split in parts.items():
        is_bare = part.is_dir() and not any(p.is_dir() or is_table(p) for p in part.iterdir())
        try:
            documents = [] if is_bare and split != "train" else list(_documents_at(part, config))
        except UnclearColumn as error:
            if split == "train" or not error.is_missing_target(training):
                raise
            documents = []
        if split != "train" and not any(document.label for document in documents):
            log.warning(without_targets(part, split, "labels"))
            continue
        for document in documents:
            own = row_split(document.split, split, document.where) if document.split else split
            yield document._replace(split=own)


def _in_class_folders(place: Path, entries: Sequence[Path], config: Config) -> Iterator[Document]:
    classes = [entry for entry in entries if entry.is_dir() and entry.name != _UNLABELLED]
    if not classes:
        for entry in entries:
            refuse_workbook(entry)
        raise JaxcapError(f"--data: {place} holds no table and no folder of documents. {_LAYOUTS}")
    if given := [name for name, value in vars(config.columns).items() if value not in (None, NO_COLUMN)]:
        flag = f"--columns.{given[0]}"
        raise JaxcapError(f"{place} has a folder for each class, and no columns. Leave out {flag}.")
    _check_unread(place, [entry for entry in entries if entry not in classes], [])
    for folder in classes:
        for file in list_files(folder):
            if content_suffix(file) in (*TEXT_TABLE_SUFFIXES, *SHEET_SUFFIXES, *SHARD_SUFFIXES):
                raise JaxcapError(f"--data: {file} is a table, where a document should be.\n{_LAYOUTS}")
            yield Document(str(file.relative_to(place)), None, read_text(file, config.encoding), folder.name)


def _check_unread(place: Path, entries: Sequence[Path], splits: Sequence[str]) -> None:
    check_splits_read(place, [entry for entry in entries if entry.name != _UNLABELLED], splits)
    if data := [entry.name for entry in entries if entry.is_dir() or is_table(entry)]:
        log.warning(f"{place}: not reading {name_some(data)}.")
