"""Listing the files of a data folder, and checking that none which holds a split is passed over."""

import logging
import math
import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from jaxcap import run_files
from jaxcap.config import SplitFiles
from jaxcap.data.formats import SHEET_SUFFIXES, TEXT_TABLE_SUFFIXES, shard_family
from jaxcap.data.splits import split_in, split_named
from jaxcap.data.text import IMAGE_SUFFIXES, WORKBOOK_SUFFIXES, content_suffix
from jaxcap.errors import JaxcapError, name_some

log = logging.getLogger(__name__)

_LITTER = ("thumbs.db", "desktop.ini", "__macosx")
_DATA_SUFFIXES = (
    *(*TEXT_TABLE_SUFFIXES, *SHEET_SUFFIXES, *WORKBOOK_SUFFIXES),
    *(".txt", ".json", ".parquet", ".arrow", ".xml", ".sgm", ".tmx"),
    *(".lst", ".list", ".src", ".tgt", ".trg", ".zip", ".tar", ".xz", ".bz2", ".zst"),
)
_PART_NUMBER = re.compile(
    r"(?:part|shard|chunk)?[-_. ]?(?!(?:19|20)\d\d)\d+(?:-of-\d+)?(?=(?:\.\w+)*$)", re.I
)


def list_files(folder: Path, depth: float = math.inf) -> list[Path]:
    """Returns the files up to `depth` folders down, sorted, without what systems and jaxcap's runs leave."""

    def refuse(error: OSError) -> None:
        if Path(error.filename) == folder:
            raise JaxcapError(f"Cannot read the folder {folder}: {error.strerror}.")

    found: list[Path] = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        here = Path(parent)
        is_run = {run_files.CONFIG, run_files.RECORD, run_files.PROGRESS} <= set(files)
        skipped = run_files.ALL if is_run else ()
        deeper = len(here.parts) - len(folder.parts) < depth
        folders[:] = [
            name for name in folders if deeper and _is_data(name, skipped) and not _loops(here / name)
        ]
        found += [here / name for name in files if _is_data(name, skipped)]
    return sorted(found, key=lambda path: path.parts)


def list_images(folder: Path) -> list[Path]:
    """Returns every image under `folder`, sorted. Unreadable formats count, so that they are reported."""
    return [path for path in list_files(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


def named_splits(folder: Path, splits: SplitFiles, prefixes: bool = False) -> dict[Path, str]:
    """Returns each file or folder that the `--splits` flags name, with its split.

    With `prefixes`, a name that fits no file is returned as it is.
    """
    if splits.named and not folder.is_dir():
        raise JaxcapError(f"--splits.* name files inside a folder, and --data={folder} is none.")
    found: dict[Path, str] = {}
    for split, names in splits.named.items():
        for name in [names] if (folder / names).exists() else filter(None, map(str.strip, names.split(","))):
            paths = [folder / name] if (folder / name).exists() else sorted(folder.glob(name))
            paths = [path for path in paths if _is_data(path.name, ())] or [folder / name] * prefixes
            if not paths:
                held = name_some([file.relative_to(folder) for file in list_files(folder, 0)], 8)
                raise JaxcapError(f"--splits.{split}: there is no {name} in {folder}. It has: {held}.")
            for path in paths:
                if found.setdefault(path, split) != split:
                    raise JaxcapError(f"--splits.{found[path]} and --splits.{split} both name {path.name}.")
    return found


def without_targets(name: object, split: str | None, targets: str) -> str:
    """Returns the warning for a held-out set that cannot be scored."""
    return f"{name} has no {targets} to score against, so it is left out of the {split} split."


def check_splits_read(
    folder: Path, unread: Iterable[Path], splits: Collection[str | None], languages: Sequence[str] = ()
) -> None:
    """Refuses to pass over a file, or a folder's files, whose path names a split that nothing else gave."""
    for file in (file for path in unread for file in (list_files(path, 2) if path.is_dir() else [path])):
        name = file.relative_to(folder).as_posix().removesuffix(".gz")
        lists_splits = re.search(r"(?<![a-z])splits?\.\w+$", name.lower()) and not any(splits)
        is_data = content_suffix(file) in _DATA_SUFFIXES or content_suffix(file)[1:] in languages
        if is_data and (lists_splits or split_in(name) not in (None, *splits)):
            raise JaxcapError(
                f"{file} seems to give a split, but is not beside the other data and in its form, and would "
                "be ignored.\nSave it so, or move it away, or name each split's file with --splits.*."
            )


def check_shards(folder: Path, names: Sequence[str], split: str) -> None:
    """Refuses several files for one split, unless they are numbered parts such as `train-1` and `train-2`."""
    stems = {_PART_NUMBER.sub("|", name).partition("|")[0] for name in names}
    if len(set(map(shard_family, names))) > 1 and (
        len(stems) > 1 or not split_named(re.split("[-_. ]", min(stems).strip("-_. "))[-1])
    ):
        raise JaxcapError(
            f"--data: any of {name_some(names)} in {folder} could be the {split} split.\n"
            f"Choose with --splits.{split} or, if they are its parts, name them {split}-1, {split}-2 and so "
            "on."
        )


def _is_data(name: str, skipped: Collection[str]) -> bool:
    return not name.startswith((".", "~$")) and name.lower() not in _LITTER and name not in skipped


def _loops(folder: Path) -> bool:
    """Tells whether `folder` is a link back to a folder that the walk came through."""
    return folder.is_symlink() and any(up.resolve().is_relative_to(folder.resolve()) for up in folder.parents)
