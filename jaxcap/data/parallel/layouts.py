"""Finding the files behind `--data`, and the split that each one's name gives it."""

import collections
import functools
import logging
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from jaxcap.data.parallel.lines import Pair, file_pairs
from jaxcap.data.parallel.table import PairTable, Sides
from jaxcap.data.splits import split_named
from jaxcap.data.tables import content_suffix
from jaxcap.errors import JaxcapError, name_some

log = logging.getLogger(__name__)

_TABLES = (".tsv", ".csv", ".tab")
_CODE = r"(?!md|py|sh|xz)[a-z]{2}(_[a-z]{2,4})?"
"""A suffix that stands for a language, even if it was not asked for."""


class Part(NamedTuple):
    """One table, or one file for each language."""

    name: str
    pairs: Callable[[], Iterator[Pair]]

    @property
    def split(self) -> str | None:
        return split_in(self.name)


def split_in(name: str) -> str | None:
    """As in `train`, `test_2016_flickr`, `newstest2014` or `tst2013`."""
    words = [word.removeprefix("news") for word in re.findall("[a-z]+", name.lower())]
    return next(filter(None, (split_named(word.replace("tst", "test")) for word in words)), None)


def find_parts(place: Path, languages: Sides, columns: Sides, encoding: str | None) -> list[Part]:
    """Either one part, or parts that each name a different split."""
    if place.is_dir():
        return _one_for_each_split(place, Folder(place, languages, columns, encoding).parts())
    folder = Folder(place.parent, languages, columns, encoding)
    if place.is_file():
        named = folder.prefix_and_language(place)
        return [folder.paired(named[0]) if named else folder.table(place)]
    if place.name not in folder.by_prefix:
        known = f" The prefixes there are: {name_some(sorted(folder.by_prefix))}." if folder.by_prefix else ""
        raise JaxcapError(f"--data: {place} is no file, folder or prefix of files.{known}")
    return [folder.paired(place.name)]


class Folder:
    def __init__(self, path: Path, languages: Sides, columns: Sides, encoding: str | None) -> None:
        self.path, self.languages, self.columns, self.encoding = path, languages, columns, encoding
        self.codes = [code.lower() for code in languages if code]
        # Plain files come last, so that one wins over its gzipped twin.
        self.files = sorted(filter(Path.is_file, path.glob("[!.]*")), key=lambda f: f.suffix.lower() != ".gz")
        self.by_prefix: dict[str, dict[str, Path]] = collections.defaultdict(dict)
        for file in self.files:
            if named := self.prefix_and_language(file):
                self.by_prefix[named[0]][named[1]] = file

    def prefix_and_language(self, file: Path) -> tuple[str, str] | None:
        """For `train.de`, `train.de.gz`, `train_de.txt` or `de.txt`."""
        name = re.sub(r"(\.txt)?(\.gz)?$", "", file.name, flags=re.IGNORECASE)
        prefix, _, code = name.rpartition(".")
        if code.lower() in self.codes or re.fullmatch(_CODE, code, re.IGNORECASE):
            return prefix, code.lower()
        prefix, _, code = name.rpartition("_")
        return (prefix, code.lower()) if code.lower() in self.codes else None

    def parts(self) -> list[Part]:
        """A set that lacks a language is an error if no other set can stand for its split."""
        sets = sorted(self.by_prefix.items())
        whole = [prefix for prefix, own in sets if len(own) > 1 and own.keys() >= set(self.codes)]
        lacking = [prefix for prefix, _ in sets if split_in(prefix) not in {None, *map(split_in, whole)}]
        tables = {f.name.lower().removesuffix(".gz"): f for f in self.files if content_suffix(f) in _TABLES}
        if tables and not whole:
            return [self.table(file) for _, file in sorted(tables.items())]
        if not sets:
            raise JaxcapError(
                f"--data: {self.path} holds no sentence pairs. "
                "Give files such as train.de and train.en, or a .tsv."
            )
        return list(map(self.paired, whole + lacking or [sets[0][0]]))

    def table(self, file: Path) -> Part:
        opened = functools.cache(lambda: PairTable(file, self.languages, self.columns, self.encoding))
        return Part(file.name, lambda: opened().pairs())

    def paired(self, prefix: str) -> Part:
        files, place = self.by_prefix[prefix], self.path / prefix
        found = f"Its languages are: {name_some(sorted(files), 20)}."
        if any(self.columns):
            raise JaxcapError(f"--columns.* describe a table, and {place} has a file for each language.")
        if not self.codes:
            raise JaxcapError(f"{place} needs a direction, such as --languages=de-en. {found}")
        if missing := [code for code in self.codes if code not in files]:
            raise JaxcapError(f"--languages: there is no {place}.{missing[0]}, plain or gzipped. {found}")
        source, target = (files[code] for code in self.codes)
        return Part(place.name, functools.partial(file_pairs, source, target, self.encoding))


def _one_for_each_split(place: Path, parts: list[Part]) -> list[Part]:
    if len(parts) == 1:
        return parts
    trains = [part for part in parts if part.split == "train"] or [part for part in parts if not part.split]
    if len(trains) > 1:
        raise JaxcapError(
            f"--data: {place} has several sets to train on: {name_some([part.name for part in trains])}. "
            "Join them into one, or give one's path or prefix."
        )
    firsts = [next((part for part in parts if part.split == split), None) for split in ("val", "test")]
    used = [*trains, *filter(None, firsts)]
    if unused := [part.name for part in parts if part not in used]:
        log.warning(
            f"{place}: using {', '.join(part.name for part in used)}, and not {name_some(unused)}. "
            "`jaxcap evaluate RUN --data=PREFIX` scores another set."
        )
    return used
