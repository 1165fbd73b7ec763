"""A data set as any task's reader gives it: examples, and the index by which they are divided."""

import collections
import dataclasses
import hashlib
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxcap.data.splits import SPLITS, Codes, Index, Rows, split_codes, text_keys


@dataclasses.dataclass(frozen=True)
class Dataset:
    index: Index
    take: Callable[[Rows], Any]
    """This returns the chosen examples. A large corpus reads them from its files each time."""
    digest: Callable[[Codes], str]
    """This returns a hash of the content as it is divided, which must not change while a run resumes."""
    description: str
    skipped: collections.Counter[str | None] = dataclasses.field(default_factory=collections.Counter)
    """This counts the records that could not be used, by their given split or None."""
    files: Callable[[Rows], dict[str, str]] | None = None
    """Where each example is a file, this returns the chosen ones' names and digests."""
    unjoined: "Dataset | None" = None
    """Where `take` joins the rows of one picture into one example, the same data with an example for each."""

    def count(self, rows: Rows) -> int:
        """Returns the number of examples that `take` makes of these rows."""
        return len(np.unique(self.index.pictures[rows])) if self.unjoined else int(rows.sum())


def text_dataset(
    examples: Sequence[Any],
    texts: Sequence[str],
    splits: Sequence[str | None],
    seed: int,
    *,
    groups: Sequence[str | None] = (),
    content: Callable[[Any], tuple] = tuple,
) -> Dataset:
    """Returns a data set that fits in memory. Each example has one input text, and perhaps a given split."""
    keys, given = text_keys(texts, seed), split_codes(splits)
    # A validation split that is drawn from a given training split hashes that split's name too.
    draws = (
        text_keys(
            (f"{split or ''}{' '.join(text.split())}" for split, text in zip(splits, texts, strict=True)),
            seed,
        )
        if any(splits)
        else None
    )

    def take(rows: Rows) -> list[Any]:
        return list(itertools.compress(examples, rows))

    def digest(codes: Codes) -> str:
        hashed = hashlib.sha256()
        for code, split in enumerate(SPLITS):
            for example in take(codes == code):
                hashed.update(ascii((split, *content(example))).encode())
        return hashed.hexdigest()[:32]

    return Dataset(Index(keys[:, None], given, draws, groups), take, digest, "texts")
