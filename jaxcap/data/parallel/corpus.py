"""A corpus divided into splits. It keeps a few numbers for each pair, and reads the text when asked."""

import array
import hashlib
import itertools
import logging
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Bool, UInt64

from jaxcap.data.parallel.layouts import Part
from jaxcap.data.parallel.lines import Pair
from jaxcap.data.splits import SPLITS, hashed_number, split_of_number
from jaxcap.errors import name_some

log = logging.getLogger(__name__)

MOST_HELD_OUT = 5000
"""Sentences that the hash gives to val, and to test. A tenth of a large corpus would take hours to decode."""
Rows = Bool[np.ndarray, " pairs"]
_TRAIN, _VAL, _TEST, _OPEN, _NONE = range(5)


class Corpus:
    def __init__(self, parts: Sequence[Part], seed: int) -> None:
        """A lone part is divided by a hash of each source sentence, unless it has a column of splits."""
        self.parts, self._ends = parts, []
        keys, labels, filled, digest = array.array("Q"), bytearray(), bytearray(), hashlib.sha256()
        for part in parts:
            own, lopsided = (part.split or "train") if len(parts) > 1 else None, []
            for line, source, target, split in part.pairs():
                source, target, split = " ".join(source.split()), " ".join(target.split()), split or own
                keys.append(hashed_number(source, seed))
                labels.append(_NONE if not (source or target) else SPLITS.index(split) if split else _OPEN)
                filled.append(bool(source and target))
                if source or target:
                    digest.update(f"{split}\t{source}\t{target}\n".encode(errors="surrogatepass"))
                if bool(source) != bool(target):
                    lopsided.append(line)
            self._ends.append(len(keys))
            if lopsided:
                log.warning(
                    f"{part.name}: {len(lopsided):,} pairs have an empty side, and are not trained on: "
                    f"line {name_some(lopsided)}."
                )
        self.digest = digest.hexdigest()[:32]
        self.keys: UInt64[np.ndarray, " pairs"] = np.frombuffer(keys, np.uint64)
        """A hash of each source sentence."""
        self._labels = np.frombuffer(labels, np.uint8)
        self.has_own_splits = not (self._labels == _OPEN).any()
        self.every: Rows = self._labels != _NONE
        self._labels[~np.frombuffer(filled, bool) & np.isin(self._labels, (_TRAIN, _OPEN))] = _NONE
        self._divide()

    def rows(self, split: str) -> Rows:
        return self._labels == SPLITS.index(split)

    def pairs(self, rows: Rows) -> Iterator[Pair]:
        for part, own in zip(self.parts, np.split(rows, self._ends[:-1]), strict=True):
            if own.any():
                yield from itertools.compress(part.pairs(), own.tobytes())

    def sample(self, rows: Rows, count: int) -> Rows:
        """The rows of at most `count` different sources, chosen by the hash and so whatever their order."""
        distinct = np.unique(self.keys[rows])
        return rows & (self.keys < distinct[count]) if len(distinct) > count else rows

    def _divide(self) -> None:
        is_open = self._labels == _OPEN
        self._labels[is_open] = _TRAIN
        missing = ["val", "test"] if is_open.any() else [] if self.rows("val").any() else ["val"]
        for split in missing:
            digits = [digit for digit in range(10) if split_of_number(digit) == split]
            drawn = self.rows("train") & np.isin(self.keys % np.uint64(10), digits)
            self._labels[self.sample(drawn, MOST_HELD_OUT)] = SPLITS.index(split)
