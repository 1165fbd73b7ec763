"""What every layout's reader gives, and how that becomes one checked and split set."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from jaxcap.data.splits import SPLITS, assign_splits, fold
from jaxcap.errors import JaxcapError, name_some

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class CaptionedImage:
    name: str  # Depends neither on where the data lies nor on the order of its rows.
    path: Path
    captions: tuple[str, ...]  # As written, with white space collapsed.
    image_id: int | None = None

    @property
    def content(self) -> list[object]:
        """What a run's digest of its data covers, besides the photograph."""
        return [self.name, self.captions]


@dataclass(frozen=True)
class CaptionSet:
    splits: dict[str, list[CaptionedImage]]  # Always train, val and test, each sorted by name.
    has_own_splits: bool
    layout: str


class Record(NamedTuple):
    """One entry of a caption file. An image may have several."""

    name: str
    captions: Sequence[str]
    split: str | None = None
    group: str | None = None
    image_id: int | None = None
    folder: str = ""  # What the layout calls the photograph's folder, such as val2014.
    aspect: str = ""  # Of a critique.
    score: float | None = None


def warn_skipped(source: Path, what: str, names: Collection[object]) -> None:
    if names:
        logger.warning("%s: skipped %s (%s): %s.", source, what, f"{len(names):,}", name_some(list(names)))


def assemble(
    source: Path,
    layout: str,
    located: Sequence[tuple[Record, Path | None]],
    split_seed: int,
    known_splits: Mapping[str, str] | None,
) -> CaptionSet:
    """Joins the records of each photograph, reports what cannot be used, and splits the rest."""
    by_path: dict[Path, list[Record]] = defaultdict(list)
    for record, path in located:
        if path:
            by_path[path].append(record)
    missing = sorted({record.name for record, path in located if not path})
    if not located:
        raise JaxcapError(f"{source} holds no captions. Give --data a file or folder that has some.")
    if not by_path:
        raise JaxcapError(
            f"Found none of the photographs that {source} names: {name_some(missing, 3)}. "
            "Give their folder with --images=DIR."
        )

    has_own_splits = any(record.split for record, _ in located)
    names = _unique_names(by_path)
    own = _one_each(source, "split", ((names[path], r.split) for r, path in located if path))
    groups = _one_each(source, "group", ((names[path], r.group) for r, path in located if path))
    images, with_empty, uncaptioned, unsplit = [], [], [], []
    for path in sorted(by_path, key=names.__getitem__):
        name, records = names[path], by_path[path]
        captions = [collapsed(caption) for record in records for caption in record.captions]
        if not any(captions):
            uncaptioned.append(name)
        elif has_own_splits and name not in own:
            unsplit.append(name)
        else:
            with_empty += [name] * captions.count("")
            images.append(CaptionedImage(name, path, tuple(filter(None, captions)), records[0].image_id))
    warn_skipped(source, "images that have captions but no file", missing)
    warn_skipped(source, "images without a caption", uncaptioned)
    warn_skipped(source, "images in no split", unsplit)
    warn_skipped(source, "empty captions", with_empty)
    if not images:
        cause = "is in no split" if unsplit else "has only empty captions"
        raise JaxcapError(f"Every photograph found for {source} {cause}. Check that file, and --images.")

    kept = [image.name for image in images]
    own = {name: own[name] for name in kept if name in own}
    if split_seed and known_splits is None and "val" in own.values():
        raise JaxcapError(f"{source} has its own splits, so --split_seed would change nothing. Leave it out.")
    assigned = assign_splits(kept, seed=split_seed, groups=groups, own=own, known=known_splits)
    splits = {split: [image for image in images if assigned[image.name] == split] for split in SPLITS}
    return CaptionSet(splits, has_own_splits, layout)


def collapsed(caption: str) -> str:
    # NUL is the padding of fixed-width exports. JSON can hold half an emoji, which nothing could encode.
    return " ".join(re.sub("[\0\ud800-\udfff]", " ", caption).split())


def _unique_names(by_path: Mapping[Path, list[Record]]) -> dict[Path, str]:
    """Each photograph's name in its records; namesakes (train/1.jpg, test/1.jpg) get their folder too."""
    namesakes = defaultdict(list)
    for path, records in by_path.items():
        namesakes[unicodedata.normalize("NFC", min(record.name for record in records))].append(path)
    names = {}
    for name, paths in namesakes.items():
        shared = len(paths) > 1 and os.path.commonpath(paths)
        names.update({path: path.relative_to(shared).as_posix() if shared else name for path in paths})
    return names


def _one_each(source: Path, what: str, pairs: Iterable[tuple[str, str | None]]) -> dict[str, str]:
    """Each image's split or group. One with two could be trained on and then tested."""
    first: dict[str, str] = {}
    torn = {
        name: f"{name} ({first[name]}, {value})"
        for name, value in pairs
        if value and fold(first.setdefault(name, value)) != fold(value)
    }
    if torn:
        raise JaxcapError(
            f"{source} puts images in more than one {what}: {name_some(sorted(torn.values()))}. "
            f"Give all the captions of an image the same {what}."
        )
    return first
