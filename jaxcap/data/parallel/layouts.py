"""Finding the parallel files behind `--data`, and the split that each one's name gives it."""

import collections
import functools
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from jaxcap.config import Config
from jaxcap.data.columns import UnclearColumn
from jaxcap.data.formats import (
    SHARD_SUFFIXES,
    SHEET_SUFFIXES,
    TEXT_TABLE_SUFFIXES,
    shard_family,
    tables_among,
)
from jaxcap.data.listing import check_splits_read, list_files, named_splits, without_targets
from jaxcap.data.parallel.lines import Pair, file_pairs
from jaxcap.data.parallel.table import PairTable
from jaxcap.data.splits import split_in
from jaxcap.data.text import content_suffix
from jaxcap.errors import JaxcapError, name_some
from jaxcap.languages import language_code, language_in_header

log = logging.getLogger(__name__)


class Part(NamedTuple):
    """This is one table, or one file for each language."""

    name: str
    pairs: Callable[[], Iterator[Pair]]
    files: tuple[Path, ...]
    given: str | None = None
    """This is its split in the corpus. A lone part has none, whatever its name."""

    @property
    def split(self) -> str | None:
        return self.given or split_in(self.name)


def find_parts(place: Path, config: Config) -> list[Part]:
    """Returns either one set, or parts that are each given a split."""
    if named := named_splits(place, config.splits, prefixes=True):
        found = [_one_part(path, config)._replace(given=split) for path, split in named.items()]
        return sorted(
            {part.files: part for part in found}.values(),
            key=lambda part: (part.given != "train", part.files),
        )
    if not place.is_dir():
        return [_one_part(place, config)]
    folder = Folder(place, config)
    entries = [entry for entry in place.iterdir() if entry.is_dir() and not entry.name.startswith(".")]
    if not folder.by_prefix and not folder.tables and len(entries) == 1:
        folder = Folder(entries[0], config)  # as Hugging Face keeps its shards under de-en/
    return folder.parts()


def lacks_targets(error: JaxcapError, part: Part, parts: Sequence[Part]) -> bool:
    """Tells whether reading a part failed only because it is a held-out table of sources alone."""
    training = next(
        (other.files[0] for other in parts if other.given == "train" and len(other.files) == 1), None
    )
    return (
        part.given in ("val", "test")
        and isinstance(error, UnclearColumn)
        and error.is_missing_target(training)
    )


def _one_part(place: Path, config: Config) -> Part:
    folder = Folder(place.parent, config)
    if place.is_file():
        named = folder.prefix_and_language(place)
        return folder.paired(named[0]) if named else folder.table(place)
    if place.name not in folder.by_prefix:
        known = f" The prefixes there are: {name_some(sorted(folder.by_prefix))}." if folder.by_prefix else ""
        raise JaxcapError(f"--data: {place} is no file, folder or prefix of files.{known}")
    return folder.paired(place.name)


class Folder:
    """This lists a folder's files by prefix and language, under the codes that the user gave."""

    def __init__(self, path: Path, config: Config) -> None:
        self.path, self.config = path, config
        self.languages = [language.lower() for language in config.direction if language]
        # Plain files come last, so that one wins over its gzipped twin.
        self.files = sorted(
            list_files(path, 0) if path.is_dir() else [], key=lambda f: f.suffix.lower() != ".gz"
        )
        self.by_prefix: dict[str, dict[str, Path]] = collections.defaultdict(dict)
        for file in self.files:
            if named := self.prefix_and_language(file):
                self.by_prefix[named[0]][named[1]] = file
        for files in self.by_prefix.values():
            for language in set(self.languages) - files.keys():
                code = language_code(language)
                others = [
                    name for name in files if name not in self.languages and language_code(name) == code
                ]
                if code and len(others) == 1:
                    files[language] = files.pop(others[0])

    @functools.cached_property
    def tables(self) -> list[Path]:
        return tables_among(self.files, self.config.encoding)

    def prefix_and_language(self, file: Path) -> tuple[str, str] | None:
        """Splits a name such as `train.de`, `train.de.gz`, `train_de.txt`, `de.txt` or `test-src.de.sgm`."""
        if content_suffix(file) in (
            *TEXT_TABLE_SUFFIXES,
            *SHARD_SUFFIXES,
            *SHEET_SUFFIXES,
            ".tmx",
            ".json",
            ".md",
            ".py",
            ".sh",
            ".xz",
        ):
            return None
        name = re.sub(r"(\.txt|\.xml|\.sgm)?(\.gz)?$", "", file.name, flags=re.IGNORECASE)
        wanted = tuple(filter(None, map(language_code, self.languages)))
        for separator in "._":
            prefix, _, suffix = name.rpartition(separator)
            code = language_in_header(suffix, wanted) if language_code(suffix) else None
            is_code = separator == "." and (code or re.fullmatch("[a-z]{2}", suffix, re.IGNORECASE))
            if suffix.lower() in self.languages or code in wanted or is_code:
                return re.sub("[-.](src|ref)$", "", prefix), suffix.lower()
        return None

    def parts(self) -> list[Part]:
        """Returns the set to train on, and the first one of each held-out split."""
        sets = sorted(self.by_prefix.items())
        whole = [prefix for prefix, files in sets if len(files) > 1 and files.keys() >= set(self.languages)]
        tables = {file.name.lower().removesuffix(".gz"): file for file in self.tables}
        named_tables = [file for _, file in sorted(tables.items()) if not whole or split_in(file.name)]
        covered = {None, *map(split_in, whole), *(split_in(file.name) for file in named_tables)}
        # A set that lacks a language is an error, unless another stands for its split or it has sources
        # alone.
        lacking = [prefix for prefix, _ in sets if split_in(prefix) not in covered]
        unscored = [
            p
            for p in lacking
            if split_in(p) != "train" and self.by_prefix[p].keys() & set(self.languages[:1])
        ]
        for prefix in unscored:
            log.warning(
                without_targets(self.by_prefix[prefix][self.languages[0]], split_in(prefix), "translations")
            )
        lacking = [prefix for prefix in lacking if prefix not in unscored]
        parts = [*map(self.paired, whole + lacking), *map(self.table, named_tables)]
        if not parts and not sets:
            raise JaxcapError(
                f"--data: {self.path} holds no sentence pairs. Give files such as train.de and train.en, "
                "or a .tsv."
            )
        parts = parts or [self.paired(sets[0][0])]
        check_splits_read(
            self.path,
            list_files(self.path, 2),
            [*(part.split for part in parts), *map(split_in, unscored)],
            self.languages,
        )
        trains = [part for part in parts if part.split == "train"] or [
            part for part in parts if not part.split
        ]
        if len({shard_family(part.name) for part in trains}) > 1:
            raise JaxcapError(
                f"--data: {self.path} has several sets to train on: "
                f"{name_some([part.name for part in trains])}. "
                "Choose with --splits.train, or give one's path or prefix."
            )
        firsts = [next((part for part in parts if part.split == split), None) for split in ("val", "test")]
        families = [shard_family(part.name) for part in firsts if part]
        used = trains + [part for family in families for part in parts if shard_family(part.name) == family]
        if unused := [part.name for part in parts if part not in used]:
            log.warning(
                f"{self.path}: using {', '.join(part.name for part in used)}, and not {name_some(unused)}. "
                "`jaxcap evaluate RUN --data=PREFIX` scores another set."
            )
        is_divided = len({part.split or "train" for part in used}) > 1
        return [part._replace(given=part.split or "train") for part in used] if is_divided else used

    def table(self, file: Path) -> Part:
        opened = functools.cache(lambda: PairTable(file, self.config))
        return Part(file.name, lambda: opened().pairs(), (file,))

    def paired(self, prefix: str) -> Part:
        files, place = self.by_prefix[prefix], self.path / prefix
        found = f"Its languages are: {name_some(sorted(files), 20)}."
        if (self.config.columns.source or self.config.columns.target) and not self.tables:
            raise JaxcapError(f"--columns.* describe a table, and {place} has a file for each language.")
        if not self.languages:
            raise JaxcapError(f"{place} needs a direction, such as --languages=de-en. {found}")
        if missing := [language for language in self.languages if language not in files]:
            raise JaxcapError(f"--languages: there is no {place}.{missing[0]}, plain or gzipped. {found}")
        source, target = (files[language] for language in self.languages)
        return Part(
            place.name, functools.partial(file_pairs, source, target, self.config.encoding), (source, target)
        )
