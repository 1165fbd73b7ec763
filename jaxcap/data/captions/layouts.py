"""Telling which caption layout a file or folder has, and reading it."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path

from jaxcap.config import NO_COLUMN, TFDS, Config
from jaxcap.data.captions import coco, flickr, karpathy
from jaxcap.data.captions.feature_files import FeatureFinder
from jaxcap.data.captions.image_files import ImageFinder
from jaxcap.data.captions.records import CaptionSet, Located, Record, assemble
from jaxcap.data.captions.split_lists import apply_split_lists, split_lists
from jaxcap.data.captions.table import read_caption_table
from jaxcap.data.captions.text_files import caption_texts, read_text_files
from jaxcap.data.columns import UnclearColumn
from jaxcap.data.formats import SHARD_SUFFIXES, SHEET_SUFFIXES, TEXT_TABLE_SUFFIXES, is_table, shard_family
from jaxcap.data.listing import check_splits_read, list_files, named_splits, without_targets
from jaxcap.data.splits import row_split, split_named
from jaxcap.data.text import IMAGE_SUFFIXES, WORKBOOK_SUFFIXES, check_size, content_suffix, refuse_workbook
from jaxcap.errors import JaxcapError, name_some
from jaxcap.files import read_json
from jaxcap.remote import local_path

log = logging.getLogger(__name__)

MAX_FILE_BYTES = 1_000_000_000  # Captions are held in memory, where they take several times their size.
_DEEPEST_CAPTION_FILE = 2
_COCO, _KARPATHY = "COCO annotations", "Karpathy's splits"
_NOT_CAPTIONS = re.compile(r"\.lemma\.|^(instances|person_keypoints|panoptic|stuff|image_info)_")
"""These are what Flickr8k and COCO ship beside their captions."""

Files = dict[Path, str | None]
"""These are caption files, each with the word in its path that names its split, if there is one."""


def read_captions(source: Path, config: Config) -> CaptionSet:
    """Reads a caption file, or a folder that holds one, and finds each image's file without opening it."""
    files, layouts = caption_files(source, config), []

    def read(file: Path, split: str | None) -> list[Record]:
        layout, records = read_records(file, config, split)
        layouts.append(layout)
        return records

    located = locate(source, files, with_captions(files, read), config)
    has_own_ids = layouts[0] in (_COCO, _KARPATHY) or (config.data or "").startswith(TFDS)
    return assemble(source, layouts[0], located, config)._replace(has_own_ids=has_own_ids)


def with_captions(files: Files, read: Callable[[Path, str | None], list[Record]]) -> dict[Path, list[Record]]:
    """Reads each file with its split. A held-out one that has no caption at all gives no records."""
    splits = {file: split_named(word or "") for file, word in files.items()}
    training, records = next((file for file in files if splits[file] == "train"), None), {}
    for file, split in splits.items():
        try:
            records[file] = read(file, split)
        except UnclearColumn as error:
            if split == "train" or not error.is_missing_target(training):
                raise
            records[file] = []
        if split in ("val", "test") and not any(r.score or any(r.captions) for r in records[file]):
            log.warning(without_targets(file, split, "captions"))
            records[file] = []
    return records


def locate(source: Path, files: Files, records: Mapping[Path, list[Record]], config: Config) -> Located:
    """Gives each record its split, and pairs it with its image or its file of features."""
    is_annex = source.is_file() or source.resolve().name.lower() in ("annotations", "flickr8k_text")
    images = local_path(config.images) if config.images else None
    finder = ImageFinder(source if source.is_dir() else source.parent, images, look_around=is_annex)
    find = FeatureFinder(local_path(config.features, alone=True)).locate if config.features else finder.locate
    located: Located = []
    for file, word in files.items():
        # A folder of text files stands where a caption file in it would.
        placed, listing = records[file], file / "captions" if file.is_dir() else file
        if word:
            placed = [
                r._replace(
                    split=row_split(r.split, split_named(word), f"{file}: {r.name}"), folder=r.folder or word
                )
                for r in placed
            ]
        elif placed and config.columns.split != NO_COLUMN and not any(record.split for record in placed):
            placed = apply_split_lists(listing, placed, config.encoding)
        unfound = [record for record in placed if config.features or not record.file]
        located += [(record, record.file) for record in placed if record.file and not config.features]
        located += find(listing, unfound) if unfound else []
    return located


def read_records(file: Path, config: Config, split: str | None = None) -> tuple[str, list[Record]]:
    """Returns the name of a file's layout, and its records."""
    flags = {f"--columns.{name}": getattr(config.columns, name) for name in ("image", "caption", "group")}
    if file.is_dir():
        _refuse_flags(file, "a folder with a text file for each image", flags)
        return "a text file for each image", read_text_files(file, config.encoding)
    if file.suffix.lower() in IMAGE_SUFFIXES:
        raise JaxcapError(f"{file} is an image. Give --data a caption file, or a folder that holds one.")
    refuse_workbook(file)
    is_annotations = content_suffix(file) == ".json" and not is_table(file, config.encoding)
    if content_suffix(file) == ".zip" or (is_annotations and file.suffix.lower() == ".gz"):
        raise JaxcapError(f"{file} is an archive. Unpack it first.")
    check_caption_size(file)
    if is_annotations:
        _refuse_flags(file, "a JSON annotation file", {**flags, "--encoding": config.encoding})
        content = read_json(file)
        if karpathy.is_karpathy(content):
            return _KARPATHY, karpathy.read_karpathy(file, content)
        return _COCO, coco.read_coco(file, content)
    is_text = content_suffix(file) not in (*SHARD_SUFFIXES, *SHEET_SUFFIXES, ".json")
    if is_text and flickr.is_flickr(file, config.encoding):
        _refuse_flags(file, "a Flickr caption file", flags)
        return "Flickr captions", flickr.read_flickr(file, config.encoding)
    return "a table of captions", read_caption_table(file, config, split)


def check_caption_size(file: Path) -> None:
    if content_suffix(file) not in SHARD_SUFFIXES:  # whose images are streamed
        check_size(file, MAX_FILE_BYTES)


def caption_files(source: Path, config: Config, if_none: str | None = None) -> Files:
    """Returns the file itself or, in a folder, the caption file nearest the top, or one for each split."""
    if not source.exists():
        raise JaxcapError(f"{source} does not exist. Give --data a caption file, or a folder that holds one.")
    if named := named_splits(source, config.splits):
        return dict(named)
    if not source.is_dir():
        return {source: None}
    files = [f for f in list_files(source, _DEEPEST_CAPTION_FILE) if not _NOT_CAPTIONS.search(f.name)]
    # Files whose paths differ only in a split's name, like train.csv and dev.csv, are one candidate.
    candidates: dict[tuple[int, str], Files] = defaultdict(dict)
    of_images = set(caption_texts(files).values()) - {None}
    usual = [file for file in files if file not in of_images and _may_hold_captions(file)]
    # Workbooks and archives count only where nothing else holds the captions.
    for file in usual or ([] if len(of_images) > 1 else [f for f in files if _is_other_table(f, config)]):
        relative = file.relative_to(source)
        pieces = re.split(r"([A-Za-z]+)", shard_family(relative.as_posix()))
        word = next(filter(split_named, reversed(pieces)), None)
        depth = sum(not split_named(part) and part.lower() != "annotations" for part in relative.parts[:-1])
        candidates[depth, "".join("*" if split_named(piece) else piece for piece in pieces)][file] = word
    if not candidates and not if_none and any(caption_texts(list_files(source)).values()):
        return {source: None}
    if not candidates:
        for workbook in (file for file in files if file.suffix.lower() in WORKBOOK_SUFFIXES):
            refuse_workbook(workbook)
        raise JaxcapError(
            if_none
            or f"Found no caption file in {source}. Add a table with 'image' and 'caption' columns, "
            "or a .txt beside each image, or give --data the caption file and --images this folder."
        )
    top = min(depth for depth, _ in candidates)
    nearest, *rivals = [family for (depth, _), family in candidates.items() if depth == top]
    if rivals:
        names = [file.relative_to(source) for family in (nearest, *rivals) for file in family]
        raise JaxcapError(
            f"{source} has several caption files: {name_some(names, 8)}. "
            "Give --data one of them, or name each split's with --splits.train, --splits.val and "
            "--splits.test."
        )
    first = next(iter(nearest))
    lists = {} if nearest[first] else split_lists(first)
    unread = [file for file in files if file not in nearest and file not in lists and file not in of_images]
    check_splits_read(
        source, unread, [*(split_named(word or "") for word in nearest.values()), *lists.values()]
    )
    return nearest


def _refuse_flags(file: Path, kind: str, flags: dict[str, str | None]) -> None:
    if given := [flag for flag, value in flags.items() if value not in (None, NO_COLUMN)]:
        raise JaxcapError(f"{file} is {kind}, which has no use for {' or '.join(given)}. Leave that out.")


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
    return suffix in TEXT_TABLE_SUFFIXES or is_named_so or bool(flickr.TOKEN_FILE.fullmatch(file.name))


def _is_other_table(file: Path, config: Config) -> bool:
    return content_suffix(file) in (*SHARD_SUFFIXES, *SHEET_SUFFIXES, ".json") and is_table(
        file, config.encoding
    )
