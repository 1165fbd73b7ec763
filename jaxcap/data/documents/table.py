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
from jaxcap.data.tables import QUOTED, Table, cells_in, column_key, read_table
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
_NUMBER = r"[-+]?\d+(?:[.,]\d\d?)?"
_ZHANG = re.compile(r' *"?[-+]?\d+(?:\.\d\d?|,\d\d?(?=[";\t|]))?"? *([,;\t|])')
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

    known = _USUAL | set(map(column_key, names))
    table = read_table(
        file,
        encoding=encoding,
        likely_columns=known,
        headerless=lambda head: _start_of_data(head, known, by_number),
    )
    if by_number and table.header and len(known & set(map(column_key, table.header))) == 1:
        log.warning(f"{file}: read as the header, not as a document: {', '.join(table.columns):.80}.")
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


def _start_of_data(head: list[str], known: frozenset[str], by_number: bool) -> tuple[int, str] | None:
    """Which of a table's first lines is its first row, and its delimiter. None if it has a header."""

    def names_in(line: str, delimiter: str) -> set[str]:
        return {column_key(cell[:200]) for cell in cells_in(line, delimiter)} & known

    numbered = [_ZHANG.match(line) for line in head]
    for line, match in zip(head, numbered, strict=True):
        found = max((names_in(line, delimiter) for delimiter in ",;\t|"), key=len)
        if len(found) > 1 and not (match and found <= set(map(column_key, _TITLES + _BODIES))):
            return None
    delimiter = numbered[0][1] if numbered[0] else _commonest_delimiter(head)
    # A title fills one cell.
    first = next((i for i, line in enumerate(head) if sum(map(bool, cells_in(line, delimiter))) > 1), 0)
    if _PANDAS.fullmatch(head[first]) or any(
        names_in(head[index], delimiter) for index in range(first + 1) if not numbered[index]
    ):
        return None
    if numbered[0] or (numbered[first] and 2 * sum(map(bool, numbered)) > len(head)):
        return next((index, match[1]) for index, match in enumerate(numbered) if match)
    return (0, delimiter) if by_number else None


def _commonest_delimiter(head: list[str]) -> str:
    """Text is full of commas, so any other that as many lines have comes first."""
    lines = re.sub(QUOTED, "", "".join(head)).rstrip("\n").split("\n")
    counts = {each: sum(each in line for line in lines) for each in "\t;|,"}
    best = max(counts, key=counts.__getitem__)
    return "\t" if "\t" in head[0] else best if 2 * counts[best] > len(lines) else ","


def _text_columns(table: Table, chosen: str | None, label: str | None) -> list[str]:
    if chosen:
        is_one = column_key(chosen) in map(column_key, table.columns)
        names = [chosen] if is_one else filter(None, map(str.strip, chosen.split(",")))
        if found := list(dict.fromkeys(_column(table, "--columns.text", name) for name in names)):
            return found
    if not table.has_header:
        rest = [name for name in table.columns if name != (label or "1")]
        if not rest or any(_holds_numbers(table, name) for name in rest):
            raise UnfitFlag(
                f"{table.path} has no header, and is not a label followed by text: it may hold ids.\n"
                "Give the columns' numbers, as in --columns.label=2 --columns.text=3.",
                "--columns.text",
            )
        return rest
    others = [name for name in table.columns if name != label]
    titles, bodies = (
        [name for name in others if column_key(name) in map(column_key, usual)]
        for usual in (_TITLES, _BODIES)
    )
    if len(titles) > 1 or len(bodies) > 1 or not titles + bodies:
        raise _unclear(table, "--columns.text", "one or several, with commas between them")
    return titles + bodies


def _holds_numbers(table: Table, column: str) -> bool:
    filled = [cell for row in table.rows if (cell := row.cells[column])]
    return bool(filled) and all(re.fullmatch(_NUMBER, cell) for cell in filled)


def _column(table: Table, flag: str, chosen: str | None, usual: tuple[str, ...] = ()) -> str:
    if chosen is None:
        found = [name for name in table.columns if column_key(name) in map(column_key, usual)]
        if len(found) != 1:
            raise _unclear(table, flag, "one")
        return found[0]
    header = table.header or table.columns
    if chosen not in header and chosen.isdecimal() and 0 < int(chosen) <= len(header):
        chosen = header[int(chosen) - 1] or chosen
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
    return value.strip().replace("\r\n", "\n") if isinstance(value, str) else json.dumps(value)
