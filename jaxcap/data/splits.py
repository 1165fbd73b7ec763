"""Dividing named examples, images or documents, into train, val and test."""

import hashlib
import logging
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping

from jaxcap.errors import JaxcapError, name_some

logger = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
_SPELLINGS = {
    **dict.fromkeys(("train", "training", "restval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def split_named(word: str) -> str | None:
    """The split that a word such as `dev` or `Training` stands for."""
    return _SPELLINGS.get(word.strip().lower())


def fold(name: str) -> str:
    """One spelling of a name: Windows and macOS ignore letter case, and macOS writes accents its own way."""
    return unicodedata.normalize("NFC", name).casefold()


def hashed_split(key: str, seed: int) -> str:
    """80/10/10 by the key alone, so that no other example has a say."""
    return split_of_number(hashed_number(key, seed))


def hashed_number(key: str, seed: int) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed}:{fold(key)}".encode(errors="surrogatepass")).digest()[:8])


def split_of_number(number: int) -> str:
    return {8: "val", 9: "test"}.get(number % 10, "train")


def assign_splits(
    names: Iterable[str],
    *,
    seed: int = 0,
    groups: Mapping[str, str] | None = None,
    own: Mapping[str, str] | None = None,
    known: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Gives each name its split, and one split to all the names of a group.

    `own` holds the source's split of every name, if it has splits; they stand, except that a missing val is
    carved from train. `known` holds the splits of an earlier run, which take the place of the hash.
    """
    groups, known = groups or {}, known or {}
    members: dict[str, list[str]] = defaultdict(list)
    for name in names:
        members[fold(groups[name]) if name in groups else name].append(name)
    if own and (torn := [key for key, group in members.items() if len({own[name] for name in group}) > 1]):
        raise JaxcapError(
            f"The data's own splits divide these groups: {name_some(sorted(torn))}. "
            "Keep each group in one split, or leave out --columns.group."
        )

    has_val = own and "val" in own.values()
    assigned, joined = {}, []
    for key, group in members.items():
        if own and (has_val or own[group[0]] != "train"):
            split = own[group[0]]
        else:
            earlier = {known[name] for name in group if name in known}
            if len(earlier) > 1:
                joined.append(key)
            # What a model has trained on can never be held out again, so the first of SPLITS wins.
            split = min(earlier, key=SPLITS.index) if earlier else hashed_split(key, seed)
            if own and split == "test":  # Carving adds nothing to the source's test split.
                split = "val" if earlier else "train"
        assigned.update(dict.fromkeys(group, split))
    if joined:
        logger.warning(
            "An earlier run divided these groups; each is now in one split, train if any of it was: %s.",
            name_some(sorted(joined)),
        )
    return assigned
