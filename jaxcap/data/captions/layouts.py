"""Telling which layout a file or folder has, and reading it."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from jaxcap.data.captions import coco, flickr, karpathy
from jaxcap.data.captions.feature_files import FeatureFinder
from jaxcap.data.captions.photographs import PhotographFinder
from jaxcap.data.captions.records import CaptionSet, Record, assemble
from jaxcap.data.captions.table import read_caption_table
from jaxcap.data.images import IMAGE_SUFFIXES, list_files
from jaxcap.data.splits import split_named
from jaxcap.data.tables import TABLE_SUFFIXES, WORKBOOK_SUFFIXES, content_suffix, refuse_workbook
from jaxcap.errors import JaxcapError, UnfitFlag, name_some
from jaxcap.files import read_json

MAX_FILE_BYTES = 1_000_000_000  # A caption file is read whole, and takes several times its size in memory.
_DEEPEST_CAPTION_FILE = 2
# What Flickr8k and COCO ship beside their captions, and the lock file of an open spreadsheet.
_NOT_CAPTIONS = re.compile(r"\.lemma\.|^(instances|person_keypoints|panoptic|stuff|image_info)_|^~\$")


def read_captions(
    source: Path,
    *,
    images: Path | None = None,
    features: Path | None = None,
    image_column: str | None = None,
    caption_column: str | None = None,
    group_column: str | None = None,
    encoding: str | None = None,
    split_seed: int = 0,
    known_splits: Mapping[str, str] | None = None,
) -> CaptionSet:
    """Reads a caption file, or a folder that holds one, and finds each photograph without opening it.

    With `features`, it finds each image's feature file instead.
    `known_splits` maps names to the splits that an earlier run gave them, and takes the place of the hash.
    """
    if not source.exists():
        raise JaxcapError(f"{source} does not exist. Give --data a caption file, or a folder that holds one.")
    if source.is_dir():
        if not (files := caption_files(source)):
            raise JaxcapError(
                f"Found no caption file in {source}. Add a CSV, TSV or JSONL table with 'image' and "
                "'caption' columns, or give --data the caption file and --images this folder."
            )
        is_annex = source.resolve().name.lower() in ("annotations", "flickr8k_text")
        finder = PhotographFinder(source, images, look_around=is_annex)
    else:
        files = {source: None}
        finder = PhotographFinder(source.parent, images, look_around=True)

    located = []
    locate = FeatureFinder(features).locate if features else finder.locate
    for file, split_word in files.items():
        layout, records = _read_file(file, image_column, caption_column, group_column, encoding)
        if split_word:
            split = split_named(split_word)
            records = [r._replace(split=r.split or split, folder=r.folder or split_word) for r in records]
        elif file.suffix.lower() != ".json" and not any(record.split for record in records):
            records = flickr.apply_split_lists(file, records, encoding)
        located += locate(file, records)
    return assemble(source, layout, located, split_seed, known_splits)


def _read_file(
    file: Path, image: str | None, caption: str | None, group: str | None, encoding: str | None
) -> tuple[str, list[Record]]:
    """The file's layout and records."""
    columns = {"--columns.image": image, "--columns.caption": caption, "--columns.group": group}
    if file.suffix.lower() in IMAGE_SUFFIXES:
        raise JaxcapError(f"{file} is a photograph. Give --data a caption file, or a folder that holds one.")
    refuse_workbook(file)
    if content_suffix(file) in (".zip", ".tar", ".tgz"):
        raise JaxcapError(f"{file} is an archive. Unpack it, and give --data the folder.")
    if file.is_file() and file.stat().st_size > MAX_FILE_BYTES:
        raise JaxcapError(f"{file} is over the limit of {MAX_FILE_BYTES:,} bytes. Give --data a part of it.")
    if file.suffix.lower() == ".json":
        _refuse_flags(file, "a JSON annotation file", {**columns, "--encoding": encoding})
        content = read_json(file)
        if karpathy.is_karpathy(content):
            return "Karpathy's splits", karpathy.read_karpathy(file, content)
        return "COCO annotations", coco.read_coco(file, content)
    if flickr.is_flickr(file, encoding):
        _refuse_flags(file, "a Flickr caption file", columns)
        return "Flickr captions", flickr.read_flickr(file, encoding)
    return "a table of captions", read_caption_table(file, image, caption, group, encoding)


def _refuse_flags(file: Path, kind: str, flags: dict[str, str | None]) -> None:
    if given := [flag for flag, value in flags.items() if value is not None]:
        raise UnfitFlag(
            f"{file} is {kind}, which has no use for {' or '.join(given)}. Leave that out.", given[0]
        )


def caption_files(folder: Path) -> dict[Path, str | None]:
    """Any caption file nearest the top of `folder`, or one for each split with the word that names it."""
    files = [f for f in list_files(folder, _DEEPEST_CAPTION_FILE) if not _NOT_CAPTIONS.search(f.name)]
    # Files whose paths differ only in a split's name, like train.csv and dev.csv, are one candidate.
    candidates: dict[tuple[int, str], dict[Path, str | None]] = defaultdict(dict)
    for file in filter(_may_hold_captions, files):
        relative = file.relative_to(folder)
        pieces = re.split(r"([A-Za-z]+)", relative.as_posix())
        word = next(filter(split_named, reversed(pieces)), None)
        depth = sum(not split_named(part) and part.lower() != "annotations" for part in relative.parts[:-1])
        candidates[depth, "".join("*" if split_named(piece) else piece for piece in pieces)][file] = word
    if not candidates:
        workbooks = [file for file in files if file.suffix.lower() in WORKBOOK_SUFFIXES]
        return dict.fromkeys(workbooks[:1])  # Reading one says how to save it.
    top = min(depth for depth, _ in candidates)
    nearest = [family for (depth, _), family in candidates.items() if depth == top]
    if len(nearest) > 1:
        names = [file.relative_to(folder) for family in nearest for file in family]
        raise JaxcapError(
            f"{folder} has several caption files: {name_some(names, 8)}. "
            "Give --data one of them, or move the others away."
        )
    return nearest[0]


def _may_hold_captions(file: Path) -> bool:
    if file.suffix.lower() == ".json":
        try:
            with file.open("rb") as opened:
                start = opened.read(1 << 16)
        except OSError as error:
            raise JaxcapError(f"Cannot read {file}: {error.strerror}.") from error
        return "caption" in file.name.lower() or bool(re.search(rb'"(images|annotations)"\s*:\s*\[', start))
    suffix = content_suffix(file)
    is_named_so = suffix == ".txt" and "caption" in file.name.lower()
    return suffix in TABLE_SUFFIXES or is_named_so or bool(flickr.TOKEN_FILE.fullmatch(file.name))
