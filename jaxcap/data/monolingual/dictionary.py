"""Scoring word translations against a dictionary in MUSE's format."""

import collections
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from jaxcap.data.tables import read_lines, unquote
from jaxcap.errors import JaxcapError

_LISTED = re.compile(r"\w[,;:|](?:\s|$)")
"""As in `hund, dog`, whose comma would become part of a word. MUSE has a few such words itself."""


def read_dictionary(file: Path) -> dict[str, set[str]]:
    """Each line holds a word and one translation."""
    known, is_listed = collections.defaultdict(set), []
    for number, line in enumerate(read_lines(file, only_utf8=True), 1):
        text = unicodedata.normalize("NFC", line).lower().strip()
        words = text.split("\t") if "\t" in text else text.split()
        if words and len(words) != 2:
            raise JaxcapError(
                f"{file}, line {number}: expected two words, with a space or a tab between them."
            )
        if words:
            known[unquote(words[0])].add(unquote(words[1]))
            is_listed.append(bool(_LISTED.search(text)))
    if not known:
        raise JaxcapError(f"{file} is empty.")
    if 2 * sum(is_listed) > len(is_listed):
        raise JaxcapError(
            f"{file}: most lines have punctuation after a word. Give each line two words, "
            "with only a space or a tab between them."
        )
    return known


def precision_at_1(
    induced: Mapping[str, str], targets: set[str], known: Mapping[str, set[str]]
) -> dict[str, float]:
    """As in MUSE, a word is judged if it and one of its translations are in the vocabularies.

    The `different_` figures leave out every word that the dictionary translates as itself.
    """
    judged = {word: induced[word] in known[word] for word in induced if known.get(word, set()) & targets}
    different = {word: is_right for word, is_right in judged.items() if word not in known[word]}
    scores: dict[str, float] = {}
    for prefix, own in (("", judged), ("different_", different)):
        if own:
            scores |= {f"{prefix}precision1": 100 * sum(own.values()) / len(own), f"{prefix}words": len(own)}
    return scores
