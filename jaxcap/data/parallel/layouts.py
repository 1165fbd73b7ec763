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
_NO_CODES = ("md", "py", "sh", "xz")


class Part(NamedTuple):
    """One table, or one file for each language."""

    name: str
    pairs: Callable[[], Iterator[Pair]]

    @property
    def split(self) -> str | None:
        return _split_in(self.name)


def _split_in(name: str) -> str | None:
    """As in `train`, `test_2016_flickr`, `newstest2014` or `tst2013`."""
    words = [word.removeprefix("news") for word in re.findall("[a-z]+", name.lower())]
    return next(filter(None, (split_named(word.replace("tst", "test")) for word in words)), None)


def find_parts(place: Path, languages: Sides, columns: Sides, encoding: str | None) -> list[Part]:
    """Either one part, or parts that each name a different split."""
    is_folder = place.is_dir()
    folder = place if is_folder else place.parent
    if not folder.is_dir():
        raise JaxcapError(f"--data: there is no folder {folder}.")
    # Plain files come last, so that one wins over its gzipped twin.
    files = sorted((f for f in folder.glob("[!.]*") if f.is_file()), key=lambda f: f.suffix.lower() != ".gz")
    by_prefix: dict[str, dict[str, Path]] = collections.defaultdict(dict)
    for file in files:
        if (named := _prefix_and_language(file, languages)) is not None:
            by_prefix[named[0]][named[1]] = file

    def table(file: Path) -> Part:
        opened = functools.cache(lambda: PairTable(file, languages, columns, encoding))
        return Part(file.name, lambda: opened().pairs())

    def paired(prefix: str) -> Part:
        own, codes = by_prefix[prefix], [str(code).lower() for code in languages]
        if any(columns):
            raise JaxcapError(f"--columns.* describe a table, and {place} has a file for each language.")
        if not all(languages):
            raise JaxcapError(
                f"Give the direction, as in --languages={'-'.join([*sorted(own), 'xx'][:2])}. "
                f"{folder / prefix} has: {name_some(sorted(own), 20)}."
            )
        if missing := [code for code in codes if code not in own]:
            raise JaxcapError(
                f"--languages: there is no {folder / prefix}.{missing[0]}, plain or gzipped. "
                f"Its languages are: {name_some(sorted(own), 20)}."
            )
        return Part(
            prefix or folder.name, functools.partial(file_pairs, own[codes[0]], own[codes[1]], encoding)
        )

    if place.is_file():
        named = _prefix_and_language(place, languages)
        return [paired(named[0]) if named else table(place)]
    if not is_folder:
        if place.name not in by_prefix:
            known = f" The prefixes there are: {name_some(sorted(by_prefix))}." if by_prefix else ""
            raise JaxcapError(f"--data: {place} is no file, folder or prefix of files.{known}")
        return [paired(place.name)]
    wanted = {code.lower() for code in languages if code}
    # A set that lacks a language is an error if it is the only one of its split, and otherwise no candidate.
    whole = {_split_in(prefix) for prefix, own in by_prefix.items() if wanted <= own.keys()}
    parts = [
        paired(prefix)
        for prefix, own in sorted(by_prefix.items())
        if (len(own) > 1 and wanted <= own.keys()) or _split_in(prefix) not in {None, *whole}
    ]
    tables = {
        file.name.lower().removesuffix(".gz"): file for file in files if content_suffix(file) in _TABLES
    }
    parts = parts or [table(file) for _, file in sorted(tables.items())]
    parts = parts or [
        paired(prefix) for prefix, own in by_prefix.items() if len(own) > 1 or wanted & own.keys()
    ]
    if not parts:
        raise JaxcapError(
            f"--data: {place} holds no sentence pairs. Give files such as train.de and train.en, or a .tsv."
        )
    return _one_for_each_split(place, parts)


def _prefix_and_language(file: Path, languages: Sides) -> tuple[str, str] | None:
    """For `train.de`, `train.de.gz`, `train.de.txt` or `de.txt`."""
    name = re.sub(r"(\.txt)?(\.gz)?$", "", file.name, flags=re.IGNORECASE)
    prefix, _, code = name.rpartition(".")
    is_asked = code.lower() in [language.lower() for language in languages if language]
    is_code = re.fullmatch(r"[a-z]{2}(_[a-z]{2,4})?", code, re.IGNORECASE) and code.lower() not in _NO_CODES
    return (prefix, code.lower()) if is_asked or is_code else None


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
