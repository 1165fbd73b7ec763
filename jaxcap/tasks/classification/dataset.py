"""The documents that a config names."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

from jaxcap.config import Config
from jaxcap.data.documents.generated import notes_table
from jaxcap.data.documents.layouts import find_documents
from jaxcap.data.documents.records import Document
from jaxcap.data.documents.sentences import Sentences, split_text
from jaxcap.tasks.places import local_data


def read_all(config: Config) -> list[Document]:
    return find_documents(
        local_data(config) if config.data else notes_table(), config.columns, config.encoding
    )


def digest_of(splits: Mapping[str, Sequence[Document]]) -> str:
    digest = hashlib.sha256()
    for split, documents in splits.items():
        for document in documents:
            digest.update(ascii((split, document.label, document.text)).encode())
    return digest.hexdigest()[:32]


def sentences_of(documents: Sequence[Document], language: str) -> Iterator[Sentences]:
    return (split_text(document.text, language, document.where) for document in documents)
