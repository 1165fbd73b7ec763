"""Tables of documents: with a header, or without one as Zhang et al. (2015) have them."""

import json
import logging
import math
import re
from pathlib import Path
from typing import Any

from jaxcap.config import Columns
from jaxcap.data.documents.records import Document
from jaxcap.data.splits import split_named
from jaxcap.data.tables import Table, column_key, read_table
from jaxcap.errors import JaxcapError, UnfitFlag, name_some

log = logging.getLogger(__name__)

_TITLES = ("title", "headline", "subject")
_BODIES = (
    *("text", "review", "review_text", "content", "body", "document", "description", "sentence"),
    *("message", "comment", "comment_text", "article", "abstract", "tweet"),
)
_LABELS = (
    *("label", "labels", "class", "class_index", "category", "topic", "target"),
    *("sentiment", "polarity", "rating", "stars"),
)
_USUAL = frozenset(map(column_key, (*_TITLES, *_BODIES, *_LABELS)))
_ZHANG = re.compile(r'"?-?\d+(?:\.0)?"? *([,;\t|])')
"""A class's number starts the line."""
_PANDAS = re.compile(r"[,;\t|]?0([,;\t|]\d+)+\s*")
"""The header that pandas gives to unnamed columns."""


def read_documents(
    file: Path, columns: Columns, encoding: str | None, *, labelled: bool = True
) -> list[Document]:
    """A document for each row. Several text columns become its paragraphs."""
    chosen = [*(columns.text or "").split(","), columns.text, columns.label, columns.group]
    names = [name.strip() for name in chosen if name and not name.replace(",", "").strip().isdecimal()]
    by_number = bool(columns.text) and not names

    def delimiter_if_data(line: str) -> str | None:
        if _PANDAS.fullmatch(line):
            return None
        if match := _ZHANG.match(line):
            return match[1]
        is_header = _USUAL & {column_key(cell) for cell in re.split(r'[,;\t|"]', line[:1000])}
        return None if is_header or not by_number else "\t" if "\t" in line else ","

    table = read_table(
        file, encoding=encoding, likely_columns=(*names, *_USUAL), headerless=delimiter_if_data
    )
    label = None
    if labelled:
        label = _column(
            table, "--columns.label", columns.label or (None if table.has_header else "1"), _LABELS
        )
    texts = _text_columns(table, columns.text, label)
    if label in texts:
        raise JaxcapError(f"{file}: '{label}' cannot be both --columns.text and --columns.label.")
    group = _column(table, "--columns.group", columns.group) if labelled and columns.group else None
    split = table.find_column(["split"], "Keep one.") if labelled else None
    if not columns.text or (label and not columns.label):
        log.info(
            f"{file.name}: text from column {' and '.join(texts)}{f', labels from {label}' if label else ''}"
        )

    documents = []
    for line, cells in table.rows:
        where = f"{file.name}, line {line}"
        text = "\n\n".join(filter(None, (_text(where, cells.get(name)) for name in texts)))
        if not table.has_header:  # Zhang et al. write a line break as \n, and Yelp's quotes as \"
            text = text.replace("\\n", "\n").replace('\\"', '"')
        own, word, shared = (_text(where, cells.get(name)) if name else "" for name in (label, split, group))
        if split and not split_named(word):
            raise JaxcapError(f"{where}: the split is {word!r:.40}. Use train, val or test.")
        documents.append(Document(where, text, own, split_named(word), shared or None))
    return documents


def _text_columns(table: Table, chosen: str | None, label: str | None) -> list[str]:
    if chosen:
        is_one = column_key(chosen) in map(column_key, table.columns)
        names = [chosen] if is_one else filter(None, map(str.strip, chosen.split(",")))
        if found := list(dict.fromkeys(_column(table, "--columns.text", name) for name in names)):
            return found
    if not table.has_header:
        return [name for name in table.columns if name != (label or "1")]
    others = [name for name in table.columns if name != label]
    titles, bodies = (
        [name for name in others if column_key(name) in map(column_key, usual)]
        for usual in (_TITLES, _BODIES)
    )
    if len(titles) > 1 or len(bodies) > 1 or not titles + bodies:
        raise _unclear(table, "--columns.text", "one or several, with commas between them")
    return titles + bodies


def _column(table: Table, flag: str, chosen: str | None, usual: tuple[str, ...] = ()) -> str:
    if chosen is None:
        found = [name for name in table.columns if column_key(name) in map(column_key, usual)]
        if len(found) != 1:
            raise _unclear(table, flag, "one")
        return found[0]
    if chosen not in table.columns and chosen.isdecimal() and 0 < int(chosen) <= len(table.columns):
        chosen = table.columns[int(chosen) - 1]
    return table.choose_column(flag, chosen)


def _unclear(table: Table, flag: str, how_many: str) -> UnfitFlag:
    return UnfitFlag(
        f"{table.path}: the choice for {flag} is ambiguous. "
        f"Its columns are: {name_some([name[:40] for name in table.columns], 20)}.\n"
        f"Choose {how_many}. If the file has no header, give numbers, "
        "as in --columns.label=1 --columns.text=2.",
        flag,
    )


def _text(where: str, value: Any) -> str:
    if isinstance(value, dict | list):
        raise JaxcapError(f"{where}: expected one text or label, but found {value!r:.60}. Check --columns.*.")
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value)
