"""Monolingual training files, and the parallel sets beside them that are only ever scored."""

import array
import hashlib
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, UInt64

from jaxcap.data.parallel.layouts import Folder, Part, find_parts, split_in
from jaxcap.data.parallel.lines import Pair, read_sentences
from jaxcap.data.parallel.table import Sides
from jaxcap.data.splits import hashed_number
from jaxcap.errors import JaxcapError, name_some

log = logging.getLogger(__name__)

FEWEST_SENTENCES = 2000
"""Different ones, in each language. On Multi30k, 3,000 already align poorly."""
_MOST_HELD_OUT = 500


class Text:
    """One language's sentences. Nothing that it gives depends on their order."""

    def __init__(self, language: str, files: Sequence[Path], encoding: str | None, seed: int) -> None:
        self.language, self.files, self._encoding = language, files, encoding
        keys, exact = array.array("Q"), array.array("Q")
        for sentence in self._all():
            keys.append(hashed_number(sentence, seed))
            exact.append(int.from_bytes(hashlib.sha256(sentence.encode(errors="surrogatepass")).digest()[:8]))
        self.keys: UInt64[np.ndarray, " sentences"] = np.frombuffer(keys, np.uint64)
        self.digest = hashlib.sha256(np.sort(np.frombuffer(exact, np.uint64)).tobytes()).hexdigest()
        distinct = np.unique(self.keys)
        if len(distinct) < FEWEST_SENTENCES:
            raise JaxcapError(
                f"{name_some(files)} has {len(distinct):,} distinct sentences: too small a corpus to align.\n"
                f"Give at least {FEWEST_SENTENCES:,}, one a line. It takes tens of thousands to do well."
            )
        self.is_trained_on = self.keys >= distinct[min(len(distinct) // 20, _MOST_HELD_OUT)]

    def training(self) -> Iterator[str]:
        """In the files' order, which is that of `keys[is_trained_on]`."""
        return self._chosen(self.is_trained_on)

    def held_out(self) -> list[str]:
        return sorted(set(self._chosen(~self.is_trained_on)))

    def _chosen(self, rows: Bool[np.ndarray, " sentences"]) -> Iterator[str]:
        return itertools.compress(self._all(), rows.tobytes())

    def _all(self) -> Iterator[str]:
        lines = (line for file in self.files for line in read_sentences(file, self._encoding))
        return filter(None, (" ".join(line.split()) for line in lines))


def find_texts(place: Path, languages: Sequence[str], encoding: str | None, seed: int) -> list[Text]:
    """In a folder, all of a language's files that are named train, or else all that name no split."""
    folder = Folder(place if place.is_dir() else place.parent, (*languages,), (None, None), encoding)  # type: ignore[arg-type]
    sets = dict(sorted(folder.by_prefix.items()))
    if not place.is_dir():
        named = folder.prefix_and_language(place) if place.is_file() else (place.name,)
        if not named or named[0] not in sets:
            raise JaxcapError(
                f"--data: {place} is no folder or prefix of files such as train.{languages[0]}."
            )
        sets = {"train": sets[named[0]]}
    chosen = []
    for language in map(str.lower, languages):
        own = {prefix: files[language] for prefix, files in sets.items() if language in files}
        named_train, unnamed = ([own[name] for name in own if split_in(name) == s] for s in ("train", None))
        if not (named_train or unnamed):
            found = sorted(
                {code for prefix in sets if split_in(prefix) in ("train", None) for code in sets[prefix]}
            )
            raise JaxcapError(
                f"--data: {place} has no {language} text to train on. Add train.{language}, plain or gzipped."
                + (f" Its languages are: {name_some(found, 20)}." if found else "")
            )
        if named_train and unnamed:
            log.warning(
                f"{place}: {name_some([f.name for f in unnamed])} is not named train, so is not used."
            )
        chosen.append((language, named_train or unnamed))
    return [Text(language, files, encoding, seed) for language, files in chosen]


def parallel_sets(folder: Path, languages: Sides, encoding: str | None) -> dict[str, list[Pair]]:
    """The first val set and the first test set, if there are any."""
    files = Folder(folder, languages, (None, None), encoding)
    parts: dict[str, Part] = {}
    unused = []
    for prefix, own in sorted(files.by_prefix.items()):
        split = split_in(prefix)
        if split in ("val", "test") and own.keys() & set(files.codes):
            if split in parts or not own.keys() >= set(files.codes):
                unused.append(prefix)
            else:
                parts[split] = files.paired(prefix)
    if unused:
        log.warning(
            f"{folder}: not scoring {name_some(unused)}: only each split's first set in both languages."
        )
    return {split: pairs for split in ("val", "test") if split in parts and (pairs := _filled(parts[split]))}


def pairs_to_score(
    place: Path, split: str, languages: Sides, columns: Sides, encoding: str | None
) -> list[Pair]:
    """A folder's set of that split, or all of a lone set that does not mark its own splits."""
    if place.is_dir():
        return parallel_sets(place, languages, encoding).get(split, [])
    (part,) = find_parts(place, languages, columns, encoding)
    return [pair for pair in _filled(part) if pair.split in (None, split)]


def _filled(part: Part) -> list[Pair]:
    return [pair for pair in part.pairs() if pair.source.strip() or pair.target.strip()]
