"""Finding a set's documents, in tables or in a folder for each class, and dividing them into splits."""

import logging
from collections.abc import Sequence
from pathlib import Path

from jaxcap.config import Columns
from jaxcap.data.documents.records import Document
from jaxcap.data.documents.table import read_documents
from jaxcap.data.images import list_files
from jaxcap.data.parallel.layouts import split_in
from jaxcap.data.splits import SPLITS, assign_splits, split_named
from jaxcap.data.tables import TABLE_SUFFIXES, WORKBOOK_SUFFIXES, content_suffix, read_lines, refuse_workbook
from jaxcap.errors import JaxcapError, UnfitFlag, name_some

log = logging.getLogger(__name__)

_LITTER = ("thumbs.db", "desktop.ini", "__macosx")
_UNLABELLED = "unsup"
"""In the Large Movie Review Dataset."""
_LAYOUTS = "Give a CSV, TSV or JSONL table, a folder with train and test tables, or a folder for each class."


def find_documents(place: Path, columns: Columns, encoding: str | None) -> list[Document]:
    """Those that have both a text and a label."""
    if not place.exists():
        raise JaxcapError(f"--data: there is no {place}. {_LAYOUTS}")
    documents = (
        _in_folder(place, columns, encoding) if place.is_dir() else read_documents(place, columns, encoding)
    )
    for part in ("text", "label"):
        lacking = [document.where for document in documents if not getattr(document, part).strip()]
        if len(lacking) == len(documents):
            raise JaxcapError(f"{place} has no document with a {part}. Check --data and --columns.{part}.")
        if lacking:
            log.warning(f"Left out {len(lacking):,} documents with no {part}: {name_some(lacking, 3)}.")
        documents = [document for document in documents if getattr(document, part).strip()]
    return documents


def divided(documents: Sequence[Document], seed: int) -> dict[str, list[Document]]:
    """By a hash of the text or the group, where the data does not say. Copies then share a split."""
    names = [f"{document.split or ''}{' '.join(document.text.split())}" for document in documents]
    pairs = list(zip(names, documents, strict=True))
    assigned = assign_splits(
        names,
        seed=seed,
        groups={name: document.group for name, document in pairs if document.group},
        own={name: document.split for name, document in pairs if document.split},
    )
    # Sorted, so that the order of the rows changes nothing.
    ordered = sorted(pairs, key=lambda pair: (pair[0], pair[1].label))
    return {split: [document for name, document in ordered if assigned[name] == split] for split in SPLITS}


def files_under(folder: Path) -> list[Path]:
    return [file for file in list_files(folder) if file.name.lower() not in _LITTER]


def read_text(file: Path, encoding: str | None) -> str:
    return "".join(read_lines(file, encoding))


def _in_folder(folder: Path, columns: Columns, encoding: str | None) -> list[Document]:
    entries = _entries(folder)
    tables = [entry for entry in entries if entry.is_file() and content_suffix(entry) in TABLE_SUFFIXES]
    folders = [entry for entry in entries if entry.is_dir()]
    by_split = {part: split for part in tables if (split := split_in(part.name.partition(".")[0]))}
    by_split = by_split or {part: split for part in folders if (split := split_named(part.name))}
    if by_split and not (len(tables) == 1 == len(by_split) and tables[0] in by_split):
        workbooks = [entry for entry in entries if entry.suffix.lower() in WORKBOOK_SUFFIXES]
        _warn_unused(folder, [entry for entry in tables + workbooks + folders if entry not in by_split])
        for split in SPLITS:
            if len(parts := [part.name for part in by_split if by_split[part] == split]) > 1:
                log.warning(f"{folder}: {name_some(parts)} are all read as {split}. Remove any copy.")
        return [
            document._replace(split=split)
            for part, split in by_split.items()
            for document in (_in_folder if part.is_dir() else read_documents)(part, columns, encoding)
        ]
    if len(tables) == 1 and (by_split or len(folders) < 2):
        return read_documents(tables[0], columns, encoding)
    if tables:
        found = name_some([entry.name for entry in tables + folders])
        raise JaxcapError(f"--data: it is unclear which of {found} in {folder} to read.\n{_LAYOUTS}")
    if not folders:
        for entry in entries:
            refuse_workbook(entry)
        raise JaxcapError(f"--data: {folder} holds no table and no folder. {_LAYOUTS}")
    if columns != Columns():
        flag = next(f"--columns.{name}" for name, value in vars(columns).items() if value)
        raise UnfitFlag(f"{folder} has a folder for each class, and no columns. Leave out {flag}.", flag)
    classes = [entry for entry in folders if entry.name != _UNLABELLED]
    _warn_unused(folder, [entry for entry in entries if entry not in classes])
    documents = []
    for own in classes:
        files = files_under(own)
        if not files:
            log.warning(f"The class folder {own} is empty.")
        if inner := [file for file in files if content_suffix(file) in TABLE_SUFFIXES]:
            raise JaxcapError(f"--data: {inner[0]} is a table, where a document should be.\n{_LAYOUTS}")
        documents += [
            Document(str(file.relative_to(folder)), read_text(file, encoding), own.name) for file in files
        ]
    return documents


def _entries(folder: Path) -> list[Path]:
    return sorted(
        entry
        for entry in folder.iterdir()
        if not entry.name.startswith(".") and entry.name.lower() not in _LITTER
    )


def _warn_unused(folder: Path, entries: Sequence[Path]) -> None:
    if entries:
        log.warning(f"{folder}: not reading {name_some([entry.name for entry in entries])}.")
