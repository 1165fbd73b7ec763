"""Shades a document's sentences and words by their attention."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_MOST_SHOWN = 200
_LONG, _DECIDING = 6, 3


class Sentence(NamedTuple):
    words: tuple[str, ...]
    """Each word is as written, with the space that follows it."""
    weight: float
    """This is the sentence's share of the document's attention."""
    word_weights: Float[np.ndarray, " words"]
    """These are the words' shares of the sentence's attention."""

    @property
    def text(self) -> str:
        return "".join(self.words).strip()


class Line(NamedTuple):
    skipped: int
    """This many sentences before this one are not shown."""
    weight: float
    shade: float
    words: list[tuple[str, float]]


def deciding(sentences: Sequence[Sentence]) -> list[Line]:
    """Returns the heaviest sentences of a document that is too long to take in at a glance, and else none."""
    lines = sorted(shaded(sentences), key=lambda line: -line.weight) if len(sentences) > _LONG else []
    return [line._replace(skipped=0) for line in lines[:_DECIDING]]


def shaded(sentences: Sequence[Sentence]) -> Iterator[Line]:
    """Shades run from 0 to 1. Of a long document, only the heaviest sentences and the last are shown.

    As in Yang et al. (2016), a word's weight is multiplied by the root of its sentence's.
    """
    heaviest = sorted(range(len(sentences)), key=lambda number: -sentences[number].weight)[:_MOST_SHOWN]
    numbers = sorted({*heaviest, len(sentences) - 1})
    # Times the length, or a sentence of one word would always look important.
    marks = [
        np.maximum(s.word_weights * len(s.words) - 1, 0) * s.weight**0.5
        for s in (sentences[n] for n in numbers)
    ]
    darkest = max(max(mark.max() for mark in marks), 0.1)
    for before, number, mark in zip([-1, *numbers], numbers, marks, strict=False):
        sentence = sentences[number]
        words = list(zip(sentence.words, (mark / darkest).tolist(), strict=True))
        yield Line(
            number - before - 1, sentence.weight, sentence.weight / sentences[heaviest[0]].weight, words
        )
