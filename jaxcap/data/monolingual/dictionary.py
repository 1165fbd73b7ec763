"""Scoring word translations against a dictionary in MUSE's format."""

import collections
import unicodedata
from collections.abc import Mapping
from pathlib import Path

from jaxcap.data.tables import read_lines, unquote
from jaxcap.errors import JaxcapError


def read_dictionary(file: Path) -> dict[str, set[str]]:
    """Each line holds a word and one translation."""
    known = collections.defaultdict(set)
    for number, line in enumerate(read_lines(file, only_utf8=True), 1):
        text = unicodedata.normalize("NFC", line).lower().strip()
        words = text.split("\t") if "\t" in text else text.split()
        if words and len(words) != 2:
            raise JaxcapError(
                f"{file}, line {number}: expected two words, with a space or a tab between them."
            )
        if words:
            known[unquote(words[0])].add(unquote(words[1]))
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
