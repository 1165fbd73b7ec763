"""A model with the vocabularies of both languages."""

import dataclasses
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any

from jaxcap.config import Config
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.nn.bound import padded_size
from jaxcap.tasks.run_folder import SOURCE_VOCABULARY, VOCABULARY
from jaxcap.tasks.writing.writer import Writer
from jaxcap.tokens import END

FILES = (SOURCE_VOCABULARY, VOCABULARY)
SOURCE_SHAPE = (1,)


@dataclasses.dataclass(frozen=True)
class Translator(Writer):
    source_vocabulary: Vocabulary

    @classmethod
    def of(cls, config: Config, files: Sequence[bytes]) -> "Translator":
        """`files` holds the contents of `FILES`."""
        source, target = map(Vocabulary, files)
        return cls(config.model, target, {}, config.direction[1] or "", config.precision, source)

    @property
    def sized_model(self) -> Any:
        return super().sized_model.clone(source_vocabulary_size=padded_size(len(self.source_vocabulary)))

    @property
    def vocabulary_files(self) -> list[bytes]:
        return [self.source_vocabulary.to_bytes(), self.vocabulary.to_bytes()]

    def text(self, ids: Sequence[int]) -> str:
        return self.vocabulary.decode(ids)

    def dangling_tokens(self) -> None:
        return None


def composed(text: str) -> str:
    """One spelling of each accent."""
    return unicodedata.normalize("NFC", text)


def sentence_encoder(vocabulary: Vocabulary) -> Callable[[str], list[int]]:
    """From a sentence to its ids and END."""
    encode = vocabulary.encoder()
    return lambda sentence: [*encode(composed(sentence)), END]
