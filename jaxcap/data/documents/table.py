"""Tables of documents: with a header, or without one as Zhang et al. (2015) have them."""

import logging
import sys
from collections.abc import Iterator
from pathlib import Path

from jaxcap.config import Config
from jaxcap.data import columns
from jaxcap.data.documents.records import Document
from jaxcap.data.tables import NUMBER, Table
from jaxcap.errors import JaxcapError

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


def read_documents(file: Path, config: Config, *, labelled: bool = True) -> Iterator[Document]:
    """Yields a document for each row. Several text columns become its paragraphs."""
    table = Table(file, config, columns.known_names(config, (*_TITLES, *_BODIES, *_LABELS)), "usual")
    sample = table.sample()
    numeric = [
        column
        for column, cells in enumerate(zip(*sample, strict=True))
        if any(cells) and all(NUMBER.fullmatch(cell) for cell in cells if cell)
    ]
    titles, bodies, labels = (columns.columns_named(table, names) for names in (_TITLES, _BODIES, _LABELS))
    if not table.has_header:
        labels = numeric[:1] if numeric[:1] == [0] else []
    if labelled:
        labels = [columns.choose_column(table, "label", labels, titles + bodies)]
    titles, bodies = ([column for column in found if column not in labels] for found in (titles, bodies))
    usual = titles + bodies if max(len(titles), len(bodies)) == 1 else []
    if not table.has_header and numeric == labels == [0]:  # Any further column of numbers may hold ids.
        usual = list(range(1, len(table.columns)))
    if not (texts := columns.choose_columns(table, "text", usual, labels)):
        raise columns.unclear_column(table, "has no clear column for --columns.text", "--columns.text")
    if labelled and labels[0] in texts:
        raise JaxcapError(f"{file}: a column cannot be both --columns.text and --columns.label.")
    names = [" and ".join(table.columns[column] for column in found) for found in (texts, labels)]
    log.info(f"{file.name}: text from column {names[0]}{f', labels from {names[1]}' * labelled}")
    if (
        config.table.escapes is None
        and not table.has_header
        and any("\\n\\n" in "".join(row) for row in sample)
    ):
        raise JaxcapError(
            f"{file} seems to write line breaks as \\n, as Yelp's and Amazon's reviews do.\n"
            "Give --table.escapes=true to read them so, or --table.escapes=false to keep them as they are."
        )
    if labelled:
        group_of, split_of = (
            columns.group_reader(table, texts + labels),
            columns.split_reader(table, texts + labels),
        )
    name = file.name
    for row in table.rows():
        parts = ((table.value if labelled else table.text)(row.line, row.cells[column]) for column in texts)
        text = "\n\n".join(filter(None, parts))
        if config.table.escapes:
            text = text.replace("\\n", "\n").replace('\\"', '"')
        if labelled:
            cell = row.cells[labels[0]]
            if isinstance(cell, list) and len(cell) > 1:
                raise JaxcapError(
                    f"{file}, line {row.line} has {len(cell)} labels, and a document takes one."
                )
            label = sys.intern(table.value(row.line, [*cell, None][0] if isinstance(cell, list) else cell))
            yield Document(name, row.line, text, label, split_of(row), group_of(row))
        else:
            yield Document(name, row.line, text)
