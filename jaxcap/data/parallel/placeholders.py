"""Placeholders for what a translator must copy exactly: addresses, long numbers and named format fields.

No model learns to spell an unseen URL from a few examples. It does learn to copy a token in its place.
"""

import re
from collections.abc import Sequence

from jaxcap.data.vocabulary import Vocabulary

FIRST, MOST = 0x10FF00, 16
"""Placeholders are characters from the end of Unicode's last private plane."""
FEWEST_EXAMPLES = 50
"""A corpus with fewer pairs that use them could not teach them, and gets none."""
_PLACEHOLDER = f"[{chr(FIRST)}-{chr(FIRST + MOST - 1)}]"
COPIED = re.compile(
    r"(?:(?:https?|ftp)://|www\.)[!#-&(-;=?-~]*[A-Za-z0-9/=_#-]"
    r"|(?<![\w.+-])[\w.+-]++@[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)+"
    rf"|\{{\w+\}}|%\(\w+\)[a-z]|[0-9]{{3,}}|{_PLACEHOLDER}",
    re.ASCII,
)


def count_known(*vocabularies: Vocabulary) -> int:
    """Returns how many placeholders all the vocabularies have."""
    known = set.intersection(*(set(vocabulary.entries) for vocabulary in vocabularies))
    return next((number for number in range(MOST) if chr(FIRST + number) not in known), MOST)


def masked(source: str, most: int) -> tuple[str, list[str]]:
    """Returns a text to translate with up to `most` placeholders, and what each stands for."""
    spans = _longest(list(dict.fromkeys(COPIED.findall(source))), most) if most else []
    return _replaced(source, spans), spans


def masked_pair(source: str, target: str, most: int) -> tuple[str, str]:
    """Returns a training pair with placeholders for what its translator copied."""
    spans = dict.fromkeys(COPIED.findall(source) if most else ())
    copied = set(COPIED.findall(target)) if spans else set()
    both = _longest([span for span in spans if span in copied], most)
    return _replaced(source, both), _replaced(target, both)


def restored(text: str, spans: Sequence[str]) -> str:
    """Undoes `masked`. A placeholder that the source did not have stands for nothing."""
    return re.sub(_PLACEHOLDER, lambda match: "".join(spans[ord(match[0]) - FIRST :][:1]), text)


def _longest(spans: list[str], most: int) -> list[str]:
    """Keeps up to `most` spans, in their order. The model must spell the rest, so those are the shortest."""
    kept = sorted(spans, key=len, reverse=True)[:most]
    return [span for span in spans if span in kept]


def _replaced(text: str, spans: list[str]) -> str:
    if not spans:
        return text
    return COPIED.sub(
        lambda match: chr(FIRST + spans.index(match[0])) if match[0] in spans else match[0], text
    )
