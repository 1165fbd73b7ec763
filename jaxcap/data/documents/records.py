"""A labelled document, and the classes that a set's labels name."""

import collections
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from jaxcap.data.splits import fold
from jaxcap.errors import JaxcapError, name_some

log = logging.getLogger(__name__)

MOST_CLASSES = 10_000
_PERHAPS_MISSING = ("na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "#div/0!", "#ref!", "#value!")


class Document(NamedTuple):
    where: str
    """Its file, and its line in a table."""
    text: str
    label: str = ""
    split: str | None = None
    group: str | None = None


def label_key(label: str) -> str:
    """What `Sport` and `sport` have in common, and `3` and the `3.0` of a table with empty cells."""
    return re.sub(r"^(-?\d+)[.,]00?$", r"\1", " ".join(fold(label).split()))


def classes_of(documents: Sequence[Document]) -> list[str]:
    """Each class in its commonest spelling. Numbers come in their own order."""
    counts = collections.Counter(document.label for document in documents)
    spellings = collections.defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        spellings[label_key(label)].append(label)
    shown = name_some([repr(own[0][:30]) for own in spellings.values()])
    if len(spellings) < 2:
        raise JaxcapError(
            f"Every training document has one class, {shown}. It takes two: check --columns.label, "
            "or add data."
        )
    if len(spellings) > min(MOST_CLASSES, max(len(documents) // 2, 5)):
        raise JaxcapError(
            f"The {len(documents):,} training documents have {len(spellings):,} classes: {shown}.\n"
            f"The limit is one for every two documents, up to {MOST_CLASSES:,}. Check --columns.label."
        )
    if merged := [" = ".join(own) for own in spellings.values() if len(own) > 1]:
        log.warning(f"These labels are read as one class each: {name_some(merged)}.")
    if lone := [repr(own[0][:30]) for own in spellings.values() if sum(map(counts.__getitem__, own)) == 1]:
        log.warning(f"These classes have one training document each, and may be slips: {name_some(lone)}.")
    if odd := [own[0] for key, own in spellings.items() if key in _PERHAPS_MISSING]:
        log.warning(f"{name_some(odd)} counts as a class. Leave a cell empty if its label is missing.")
    are_numbers = all(re.fullmatch(r"-?\d+(\.\d+)?", key) for key in spellings)
    return [spellings[key][0] for key in sorted(spellings, key=float if are_numbers else str)]
