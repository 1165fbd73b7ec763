"""Pairs from two files whose lines correspond: plain text, or the tagged text and XML of IWSLT and WMT."""

import html
import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from jaxcap.data.text import content_suffix, read_sentences
from jaxcap.errors import JaxcapError

XML_SUFFIXES = (".xml", ".sgm")
_SEGMENT = re.compile(r"<seg\b[^>]*>(.*?)</seg>", re.IGNORECASE | re.DOTALL)
_TAG_LINE = re.compile(
    r"\s*</?(doc|url|keywords|speaker|talkid|title|description|reviewer|translator|transcript)\b.*>\s*"
)


class Pair(NamedTuple):
    line: int
    source: str
    target: str
    split: str | None = None
    """A table's own column gives this."""


def file_sentences(file: Path, encoding: str | None) -> Iterator[str]:
    """Yields a file's lines or XML segments. The lines that describe an IWSLT talk come as empty ones."""
    lines = read_sentences(file, encoding)
    if content_suffix(file) in XML_SUFFIXES:
        yield from (html.unescape(text).strip() for text in _SEGMENT.findall(" ".join(lines)))
        return
    has_tags = ".tags." in file.name
    for number, line in enumerate(lines):
        has_tags |= number == 0 and line.lstrip().startswith(("<url>", "<doc "))
        yield "" if has_tags and _TAG_LINE.fullmatch(line) else line


def file_pairs(source: Path, target: Path, encoding: str | None) -> Iterator[Pair]:
    """Yields the pairs, and refuses files of unequal length. Empty lines at the end of one do not count."""
    both = itertools.zip_longest(file_sentences(source, encoding), file_sentences(target, encoding))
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
