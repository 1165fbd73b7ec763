"""Pairs from two files whose lines correspond."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from jaxcap.data.tables import read_lines
from jaxcap.errors import JaxcapError


class Pair(NamedTuple):
    line: int
    source: str
    target: str
    split: str | None = None
    """From a table's own column."""


def read_sentences(
    file: Path | BinaryIO, encoding: str | None = None, *, only_utf8: bool = False
) -> Iterator[str]:
    """A sentence for each line that `wc -l` counts: a stray CR, as WMT's files have, is white space.

    CR ends lines only in a file that has no LF at all.
    """
    lines = read_lines(file, encoding, only_utf8=only_utf8, newline="\n")
    first = list(itertools.islice(lines, 1))
    if first and not first[0].endswith("\n"):
        first = first[0].removesuffix("\r").split("\r")
    for line in itertools.chain(first, lines):
        yield line.removesuffix("\n").removesuffix("\r")


def file_pairs(source: Path, target: Path, encoding: str | None) -> Iterator[Pair]:
    """Refuses files of unequal length. Empty lines at the end of one do not count."""
    both = itertools.zip_longest(read_sentences(source, encoding), read_sentences(target, encoding))
    counts, is_uneven = [0, 0], False
    for line, (ours, theirs) in enumerate(both, 1):
        if ours is not None and theirs is not None:
            counts = [line, line]
            yield Pair(line, ours, theirs)
        else:
            counts[ours is None] = line
            is_uneven |= bool((ours or theirs or "").strip())
    if is_uneven:
        raise JaxcapError(
            f"{source} has {counts[0]:,} lines, and {target} has {counts[1]:,}. "
            "Each line must translate the same line of the other file."
        )
