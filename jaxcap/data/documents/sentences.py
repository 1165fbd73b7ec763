"""From a text to its sentences and their words."""

import functools
import math
import unicodedata
from collections.abc import Iterator

import regex

from jaxcap.data.documents.lanes import LANE
from jaxcap.errors import JaxcapError

MOST_CHARACTERS = 2_000_000
_CHARACTER = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTERS = rf"[\w--{_CHARACTER}]+"
_WORD = regex.compile(rf"(?:{_LETTERS}(?:['’]{_LETTERS})*|\.{{2,}}|\S\p{{M}}*)\s*", regex.V1)
_BREAK = regex.compile(r"<br ?/?>|\n[ \t]*\n", regex.IGNORECASE)
_CONTROL = regex.compile(r"[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\u200b\ufeff]")
_AT_ONCE = regex.compile(r".{1,20000}(?:$|(?<=[.!?。]) )|.{1,20000}(?: |$)|.{1,20000}", regex.DOTALL)
"""The splitter's time grows faster than its text, so a huge paragraph goes to it in parts."""

Sentences = list[list[str]]
"""Each word is as written, with the space that follows it."""


def split_text(text: str, language: str, where: str) -> Sentences:
    """A sentence that is longer than a lane becomes several of about equal length."""
    if len(text) > MOST_CHARACTERS:
        raise JaxcapError(
            f"{where} has {len(text):,} characters, and a document's limit is {MOST_CHARACTERS:,}. Divide it."
        )
    sentences = []
    for words in filter(None, map(_WORD.findall, sentences_in(text, language))):
        size = math.ceil(len(words) / math.ceil(len(words) / LANE))
        sentences += [words[start : start + size] for start in range(0, len(words), size)]
    return sentences


def sentences_in(text: str, language: str) -> Iterator[str]:
    """A blank line or an HTML line break always ends one. Control characters become spaces."""
    import sentencex

    code = regex.split("[-_]", language.lower())[0]
    for paragraph in _BREAK.split(text):
        for part in _AT_ONCE.findall(_CONTROL.sub(" ", paragraph)):
            yield from sentencex.segment(code, part)


@functools.lru_cache(500_000)
def normalised(word: str) -> str:
    return unicodedata.normalize("NFC", word.strip().lower()).replace("’", "'")
