"""A labelled document, and the classes that a set's labels name."""

import collections
import logging
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxcap.errors import JaxcapError, name_some
from jaxcap.languages import fold

log = logging.getLogger(__name__)

MOST_CLASSES = 10_000


class Document(NamedTuple):
    file: str
    line: int | None
    text: str
    label: str = ""
    split: str | None = None
    group: str | None = None

    @property
    def where(self) -> str:
        return f"{self.file}, line {self.line}" if self.line else self.file


def classes_of(labels: Sequence[str]) -> list[str]:
    """Returns each class in its commonest spelling. Numbers come in their own order.

    Spellings that differ in letter case are one class, unless both are common, as the chords `CM7` and
    `Cm7` are. Even then they are if every class is a word with several spellings, as in two joined sets.
    """
    counts = collections.Counter(labels)
    variants = collections.defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        variants[fold(_tidy(label))].append(label)
    is_word = {key: _is_word(key) for key in variants}
    are_joined_sets = len(variants) > 1 and all(is_word[key] and len(variants[key]) > 1 for key in variants)
    spellings: dict[str, list[str]] = collections.defaultdict(list)
    for key, (commonest, *others) in variants.items():
        spellings[_tidy(commonest)].append(commonest)
        for label in others:
            is_slip = counts[label] < max(3, counts[commonest] / 10 * is_word[key])
            spellings[_tidy(commonest if is_slip or are_joined_sets else label)].append(label)
    shown = name_some([repr(names[0][:30]) for names in spellings.values()])
    if len(spellings) < 2:
        raise JaxcapError(
            f"Every training document has one class, {shown}. It takes two: check --columns.label, "
            "or add data."
        )
    if len(spellings) > min(MOST_CLASSES, max(len(labels) // 2, 5)):
        raise JaxcapError(
            f"The {len(labels):,} training documents have {len(spellings):,} classes: {shown}.\n"
            f"The limit is one for every two documents, up to {MOST_CLASSES:,}. Check --columns.label."
        )
    if merged := [" = ".join(names) for names in spellings.values() if len(names) > 1]:
        log.warning(f"These labels are read as one class each: {name_some(merged)}.")
    if lone := [
        repr(names[0][:30]) for names in spellings.values() if sum(map(counts.__getitem__, names)) == 1
    ]:
        log.warning(f"These classes have one training document each, and may be slips: {name_some(lone)}.")
    are_numbers = all(re.fullmatch(r"-?\d+(\.\d+)?", key) for key in spellings)
    return [spellings[key][0] for key in sorted(spellings, key=float if are_numbers else fold)]


def class_matcher(classes: Sequence[str]) -> Callable[[str], str]:
    """Returns the function from a label to the class with its spelling, or else with its letters."""
    exact = {_tidy(name): name for name in classes}
    folded = {fold(key): name for key, name in reversed(exact.items())}
    return lambda label: exact.get(_tidy(label)) or folded.get(fold(_tidy(label)), label)


def matched_labels(classes: Sequence[str], labels: Sequence[str], *, held_out: bool = False) -> list[str]:
    """Returns each label as a run's class, or as it is if it names another.

    A label that differs from a class only in letter case is that class, unless it is common and the other
    classes keep their spelling. Then the case means something, as it does in the chords `CM7` and `Cm7`.
    """
    counts, class_of = collections.Counter(labels), class_matcher(classes)
    matches = {label: class_of(label) for label in counts}
    respelt = {label for label, name in matches.items() if _tidy(label) != _tidy(name)}
    exact = collections.Counter[str]()
    for label in counts.keys() - respelt:
        exact[matches[label]] += counts[label]
    is_all_respelt = 2 * len({matches[label] for label in respelt}) > len({*matches.values()}) > 1
    for label in () if is_all_respelt else respelt:
        usual = exact[matches[label]]
        # Training took under a tenth for slips. A small held-out sample of those may have more.
        least = usual / (3 if held_out else 10) if _is_word(label) else 0
        if counts[label] >= max(3, least) and (usual or not (_is_word(label) or label.isalpha())):
            matches[label] = label
    return [matches[label] for label in labels]


def _is_word(label: str) -> bool:
    return bool(re.search(r"[^\W\d]{3}", label))


def _tidy(label: str) -> str:
    """Returns what `3` and the `3.0` of a table with empty cells have in common."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", " ".join(label.split()))
