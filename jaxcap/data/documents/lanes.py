"""Documents as arrays with little padding: each one's sentences are packed into lanes of one length."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxcap.data.batching import Ragged
from jaxcap.tokens import PAD

LANE = 64
"""Words in a lane, and so in a sentence."""
SLOTS = 6
"""The most sentences in a lane."""
BUCKETS, ROWS_PER_BUCKET = 7, 400
"""For the plan of batches. Documents vary in length far more than sentences do."""
_OPEN_LANES = 16
"""How many lanes a sentence tries, which keeps the packing of a book linear."""


class Lanes(NamedTuple):
    words: Int[Any, "documents lanes LANE"]
    lengths: Int[Any, "documents lanes SLOTS"]
    """Of the sentences that lie end to end in each lane."""
    order: Int[Any, "documents lanes*SLOTS"]
    """Where the first sentence is, the second and so on, as `lane * SLOTS + slot`. After the last, -1."""


class PackedDocuments:
    def __init__(self, documents: Iterable[Sequence[Sequence[int]]], vocabulary_size: int) -> None:
        self._words, self._lengths = Ragged(below=vocabulary_size), Ragged(below=LANE + 1)
        self._order = Ragged(fill=-1)
        for sentences in documents:
            self._append(sentences)
        self.lanes: Int[np.ndarray, " documents"] = self._words.lengths[:-1] // LANE

    def padded(self, rows: Int[np.ndarray, " documents"], lanes: int) -> Lanes:
        return Lanes(
            self._words.padded(rows, lanes * LANE).reshape(-1, lanes, LANE),
            self._lengths.padded(rows, lanes * SLOTS).reshape(-1, lanes, SLOTS),
            self._order.padded(rows, lanes * SLOTS),
        )

    def _append(self, sentences: Sequence[Sequence[int]]) -> None:
        """Longest first, each into the first lane with room."""
        words: list[list[int]] = [[]]
        lengths: list[list[int]] = [[]]
        order = [0] * len(sentences)
        for number in sorted(range(len(sentences)), key=lambda number: -len(sentences[number])):
            sentence = sentences[number]
            for lane in range(max(len(words) - _OPEN_LANES, 0), len(words) + 1):
                if lane == len(words):
                    words.append([])
                    lengths.append([])
                if len(words[lane]) + len(sentence) <= LANE and len(lengths[lane]) < SLOTS:
                    break
            order[number] = lane * SLOTS + len(lengths[lane])
            words[lane] += sentence
            lengths[lane].append(len(sentence))
        self._words.append([word for lane in words for word in lane + [PAD] * (LANE - len(lane))])
        self._lengths.append([length for lane in lengths for length in lane + [0] * (SLOTS - len(lane))])
        self._order.append(order)


def by_sentence(values: np.ndarray, document: Lanes) -> list[np.ndarray]:
    """Undoes the packing of one document's `values`, which are shaped like its words."""
    ends = document.lengths.cumsum(-1)
    places = (divmod(place, SLOTS) for place in document.order[document.order >= 0])
    return [
        values[lane, ends[lane, slot] - document.lengths[lane, slot] : ends[lane, slot]]
        for lane, slot in places
    ]
