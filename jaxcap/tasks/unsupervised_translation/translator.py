"""One direction of a model that translates both ways."""

import dataclasses
from typing import Any

import numpy as np

from jaxcap.config import Config
from jaxcap.nn.linear import Params
from jaxcap.tasks.translation.translator import Translator
from jaxcap.tasks.unsupervised_translation.lexicon import Lexicon
from jaxcap.tokens import RESERVED, START


@dataclasses.dataclass(frozen=True)
class Direction(Translator):
    lexicon: Lexicon
    languages: tuple[str, ...]
    side: int
    """Of the source."""

    @classmethod
    def reading(cls, side: int, config: Config, lexicon: Lexicon) -> "Direction":
        languages, words = tuple(map(str, config.direction)), lexicon.vocabularies
        target = words[1 - side], {}, languages[1 - side]  # type: ignore[var-annotated]
        return cls(config.model, *target, config.precision, words[side], lexicon, languages, side)

    @property
    def name(self) -> str:
        return f"{self.languages[self.side]}-{self.language}"

    @property
    def reverse(self) -> "Direction":
        swapped: dict[str, Any] = {"vocabulary": self.source_vocabulary, "source_vocabulary": self.vocabulary}
        return dataclasses.replace(self, language=self.languages[self.side], side=1 - self.side, **swapped)

    @property
    def sized_model(self) -> Any:
        width = self.lexicon.vectors[0].shape[1]
        return super().sized_model.clone(writes=1 - self.side, embedding_width=width)

    def first_weights(self, seed: int, source_shape: tuple[int, ...]) -> Params:
        """Of both directions. The vectors are the embeddings, and each vocabulary layer's first matrix."""
        ours, theirs = (Translator.first_weights(each, seed, source_shape) for each in (self, self.reverse))
        weights = ours | theirs
        reserved = weights["vectors_0"]["embedding"][:RESERVED]
        for side, vectors in enumerate(self.lexicon.vectors):
            table, rows = weights[f"vectors_{side}"]["embedding"], np.flatnonzero(vectors.any(1))
            # START alone differs, and tells a shared decoder which language to write.
            table = table.at[:RESERVED].set(reserved.at[START].set(table[START]))
            table = table.at[rows + RESERVED].set(vectors[rows])
            weights[f"vectors_{side}"] = {"embedding": table}
            weights[f"to_words_{side}"] = weights[f"to_words_{side}"] | {"matrix": table.T / 2}
        return weights
