"""The training split's inverse document frequencies, as a trie that the device can search."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxcap.objectives.rewards.ngrams import ORDERS, shifted
from jaxcap.tokens import END, PAD

Corpus = Sequence[Sequence[Sequence[int]]]
"""A corpus holds images, their captions, and each caption's ids without END."""


class Level(NamedTuple):
    """These n-grams of one order are sorted by prefix, then by last token. Row 0 stands for all others.

    The rows that extend row `p` of the order below run from `starts[p]` to `starts[p + 1]`. So prefix and
    token are never packed into one key, which would overflow 32 bits at COCO's size.
    """

    starts: Int[np.ndarray, " prefixes_and_one"]
    tokens: Int[np.ndarray, " rows"]
    idf: Float[np.ndarray, " rows"]


class Frequencies(NamedTuple):
    """CIDEr-D's table omits the n-grams of a single image, which weigh the same as unseen ones."""

    word_idf: Float[np.ndarray, " words"]
    levels: tuple[Level, ...]


def count_frequencies(corpus: Corpus) -> Frequencies:
    sizes = [sum(len(caption) + 1 for caption in captions) for captions in corpus]
    stream = itertools.chain.from_iterable((*caption, END) for captions in corpus for caption in captions)
    tokens = np.fromiter(stream, np.int64, sum(sizes))
    images = np.repeat(np.arange(len(corpus)), sizes)
    base = int(tokens.max(initial=END)) + 1

    def idf(counts: Int[np.ndarray, " rows"]) -> Float[np.ndarray, " rows"]:
        return np.log(len(corpus) / np.maximum(counts, 1)).astype(np.float32)

    words, counts, rows = _shared(tokens, images)
    word_counts = np.zeros(words.max(initial=END) + 1, np.int64)
    word_counts[words] = counts
    # `last` is where each n-gram that is still in the running ends. A word's row is its id.
    last, rows, prefixes = np.arange(len(tokens)), np.where(rows > 0, tokens, 0), len(word_counts)
    levels = []
    for _ in range(ORDERS - 1):
        extends = (rows > 0) & (tokens[last] != END)
        last = last[extends] + 1
        keys, counts, rows = _shared(rows[extends] * base + tokens[last], images[last])
        starts = 1 + np.searchsorted(keys // base, np.arange(prefixes + 1))
        last_tokens = np.r_[PAD, keys % base]
        levels.append(Level(starts.astype(np.int32), last_tokens.astype(np.int32), idf(np.r_[0, counts])))
        prefixes = len(last_tokens)
    return Frequencies(idf(word_counts), tuple(levels))


def _shared(
    keys: Int[np.ndarray, " places"], images: Int[np.ndarray, " places"]
) -> tuple[Int[np.ndarray, " rows"], Int[np.ndarray, " rows"], Int[np.ndarray, " places"]]:
    """Returns the sorted keys that images share, their image counts, and each place's row from 1 (or 0)."""
    order = np.argsort(keys, kind="stable")  # keeps the places of one key and one image together
    keys = keys[order]
    new_key = np.diff(keys, prepend=-1) != 0
    new_image = np.diff(images[order], prepend=-1) != 0
    group = np.cumsum(new_key) - 1
    counts = np.bincount(group[new_key | new_image])
    kept = counts > 1
    rows = np.empty_like(order)
    rows[order] = (np.cumsum(kept) * kept)[group]
    return keys[new_key][kept], counts[kept], rows


def look_up(
    frequencies: Frequencies, sentences: Int[Array, "*batch time"]
) -> Float[Array, "*batch orders time"]:
    """Returns the inverse document frequency of the n-gram that starts at each position."""
    words = len(frequencies.word_idf)
    rows = jnp.where((sentences > 0) & (sentences < words), sentences, 0)
    idf = [_take(frequencies.word_idf, rows)]
    for level, tokens in zip(frequencies.levels, shifted(sentences)[1:], strict=True):
        # No prefix has more extensions than there are words.
        rows = _extend(level, rows, tokens, steps=words.bit_length())
        idf.append(_take(level.idf, rows))
    return jnp.stack(idf, axis=-2)


def _extend(
    level: Level, prefixes: Int[Array, "*shape"], tokens: Int[Array, "*shape"], steps: int
) -> Int[Array, "*shape"]:
    """Bisects each prefix's rows for its token. The search stays a loop: unrolled, it compiles slowly."""
    first, stop = _take(level.starts, prefixes), _take(level.starts, prefixes + 1)

    def advance(row: Int[Array, "*shape"], stride: Int[Array, ""]) -> tuple[Int[Array, "*shape"], None]:
        probe = row + stride
        return jnp.where((probe < stop) & (_take(level.tokens, probe) <= tokens), probe, row), None

    rows, _ = jax.lax.scan(advance, first, 1 << jnp.arange(steps, dtype=jnp.int32)[::-1])
    return jnp.where((rows < stop) & (_take(level.tokens, rows) == tokens), rows, 0)


def _take(table: np.ndarray, rows: Int[Array, "*shape"]) -> Array:
    return jnp.take(table, rows, mode="clip")
