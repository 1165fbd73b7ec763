"""What a classifier can be asked to label: texts, text files, folders of them, and tables."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from jaxcap.config import Config
from jaxcap.data.documents.layouts import files_under, read_text
from jaxcap.data.documents.table import read_documents
from jaxcap.data.tables import TABLE_SUFFIXES, content_suffix
from jaxcap.errors import JaxcapError
from jaxcap.remote import local_path
from jaxcap.tasks.other_data import read_other_data


class Input(NamedTuple):
    where: str
    text: str = ""
    is_file: bool = False
    error: str | None = None


def inputs_at(place: str, config: Config, given: Collection[str]) -> Iterator[Input]:
    """A text file is one document, and a table has one in each row. `given` has the user's own flags."""
    path = local_path(place, alone=True)
    if path.is_dir():
        files = [(f"{place.rstrip('/')}/{file.relative_to(path)}", file) for file in files_under(path)]
        if not files:
            raise JaxcapError(f"{place} holds no files.")
    else:
        files = [(place, path)]
    for name, file in files:
        if content_suffix(file) in TABLE_SUFFIXES:
            yield from _rows(file, config, given)
        else:
            try:
                yield Input(name, read_text(file, config.encoding), is_file=True)
            except JaxcapError as error:
                yield Input(name, is_file=True, error=str(error))


def _rows(file: Path, config: Config, given: Collection[str]) -> list[Input]:
    def read(own: Config) -> list[Input]:
        documents = read_documents(file, own.columns, own.encoding, labelled=False)
        return [Input(document.where, document.text) for document in documents]

    return read_other_data(read, config.replace({"columns.label": None, "columns.group": None}), given)
