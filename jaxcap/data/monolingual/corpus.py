"""Monolingual training files, and the parallel sets beside them that are only ever scored."""

import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jaxcap.config import Config
from jaxcap.data.dataset import Dataset
from jaxcap.data.listing import check_splits_read, named_splits, without_targets
from jaxcap.data.parallel.layouts import Folder, Part, find_parts
from jaxcap.data.parallel.lines import Pair, file_sentences
from jaxcap.data.splits import TRAIN, VAL, Index, Keys, Rows, split_codes, split_in, text_keys
from jaxcap.errors import JaxcapError, name_some
from jaxcap.files import digest_of

log = logging.getLogger(__name__)

FEWEST_SENTENCES = 2000
"""Each language needs so many different ones. On Multi30k, 3,000 already align poorly."""
_MOST_HELD_OUT = 500


@dataclasses.dataclass(frozen=True)
class Text:
    """These are some of one language's sentences, which each iteration reads from the files."""

    language: str
    files: Sequence[Path]
    encoding: str | None
    keys: Keys
    """This holds a hash of each sentence in the files, whether chosen or not."""
    rows: Rows

    def __iter__(self) -> Iterator[str]:
        return itertools.compress(_sentences(self.files, self.encoding), self.rows.tobytes())


class Examples(NamedTuple):
    texts: list[Text]
    """There is one for each language. A held-out split's sentences are for the round trip."""
    pairs: list[Pair]


def monolingual_dataset(place: Path, config: Config, *, only_pairs: bool = False) -> Dataset:
    """Returns each language's sentences, of which the lowest hashes are held out, and then any pairs."""
    texts = [] if only_pairs else _find_texts(place, config)
    pairs = _held_out_pairs(place, config) if place.is_dir() or only_pairs else []
    sides = [
        text_keys((getattr(pair, side) for pair in pairs), config.split_seed) for side in ("source", "target")
    ]
    keys = [*(np.column_stack([text.keys] * 2) for text in texts), np.column_stack(sides)]
    given = [*map(_given_codes, texts), split_codes(pair.split for pair in pairs)]

    def take(rows: Rows) -> Examples:
        *of_texts, of_pairs = np.split(rows, np.cumsum([len(text.keys) for text in texts], dtype=int))
        chosen = [dataclasses.replace(text, rows=held) for text, held in zip(texts, of_texts, strict=True)]
        return Examples(chosen, list(itertools.compress(pairs, of_pairs)))

    by_split = {
        split: [pair[1:3] for pair in held] for split, held in itertools.groupby(pairs, lambda p: p.split)
    }
    digest = digest_of(ascii((list(map(_unordered_digest, texts)), by_split)).encode())
    names = ", ".join(file.name for text in texts for file in text.files)
    return Dataset(Index(np.concatenate(keys), np.concatenate(given)), take, lambda codes: digest, names)


def _sentences(files: Sequence[Path], encoding: str | None) -> Iterator[str]:
    return filter(None, (" ".join(line.split()) for file in files for line in file_sentences(file, encoding)))


def _unordered_digest(text: Text) -> str:
    hashes = (hashlib.sha256(sentence.encode(errors="surrogatepass")).digest()[:8] for sentence in text)
    return hashlib.sha256(np.sort(np.fromiter(map(int.from_bytes, hashes), np.uint64)).tobytes()).hexdigest()


def _given_codes(text: Text) -> np.ndarray:
    distinct = np.unique(text.keys)
    if len(distinct) < FEWEST_SENTENCES:
        raise JaxcapError(
            f"{name_some(text.files)} has {len(distinct):,} distinct sentences: "
            "too small a corpus to align.\n"
            f"Give at least {FEWEST_SENTENCES:,}, one a line. It takes tens of thousands to do well."
        )
    return np.where(text.keys < distinct[min(len(distinct) // 20, _MOST_HELD_OUT)], VAL, TRAIN).astype(
        np.uint8
    )


def _find_texts(place: Path, config: Config) -> list[Text]:
    """Takes, in a folder, all of a language's files that are named train, or else all that name no split."""
    folder = Folder(place if place.is_dir() else place.parent, config)
    sets = dict(sorted(folder.by_prefix.items()))
    if chosen_paths := [
        p for p, split in named_splits(place, config.splits, prefixes=True).items() if split == "train"
    ]:
        prefixes = {(folder.prefix_and_language(path) or [path.name])[0] for path in chosen_paths}
        sets = {
            f"train {number}": sets[prefix] for number, prefix in enumerate(sorted(prefixes & sets.keys()))
        }
    elif not place.is_dir():
        named = folder.prefix_and_language(place) if place.is_file() else (place.name,)
        if not named or named[0] not in sets:
            raise JaxcapError(
                f"--data: {place} is no folder or prefix of files such as train.{folder.languages[0]}."
            )
        sets = {"train": sets[named[0]]}
    texts = []
    for language in folder.languages:
        files = {prefix: found[language] for prefix, found in sets.items() if language in found}
        named_train, unnamed = (
            [files[name] for name in files if split_in(name) == s] for s in ("train", None)
        )
        if not (chosen := named_train or unnamed):
            codes = sorted(
                {code for prefix in sets if split_in(prefix) in ("train", None) for code in sets[prefix]}
            )
            raise JaxcapError(
                f"--data: {place} has no {language} text to train on. Add train.{language}, plain or gzipped."
                + (f" Its languages are: {name_some(codes, 20)}." if codes else "")
            )
        if named_train and unnamed:
            log.warning(
                f"{place}: {name_some([f.name for f in unnamed])} is not named train, so is not used."
            )
        keys = text_keys(_sentences(chosen, config.encoding), config.split_seed)
        texts.append(Text(language, chosen, config.encoding, keys, np.ones(len(keys), bool)))
    return texts


def _held_out_pairs(place: Path, config: Config) -> list[Pair]:
    """Returns the pairs of a lone set, or of a folder's first validation set and first test set."""
    if not place.is_dir():
        return [pair for pair in find_parts(place, config)[0].pairs() if (pair.source + pair.target).strip()]
    if config.splits.named:
        scored = config.replace({"splits.train": None})
        return _pairs_of(find_parts(place, scored)) if scored.splits.named else []
    folder = Folder(place, config)
    held_out = [prefix for prefix in sorted(folder.by_prefix) if split_in(prefix) in ("val", "test")]
    parts = [
        folder.paired(name) for name in held_out if folder.by_prefix[name].keys() >= set(folder.languages)
    ]
    parts += [folder.table(file) for file in folder.tables]
    firsts = {part.split: part for part in reversed(parts) if part.split in ("val", "test")}
    check_splits_read(
        place, [file for file in folder.files if not folder.prefix_and_language(file)], ["train", *firsts]
    )
    if unused := sorted(set(held_out) - {part.name for part in firsts.values()}):
        log.warning(
            f"{place}: not scoring {name_some(unused)}: only each split's first set in both languages."
        )
    return _pairs_of([firsts[split] for split in ("val", "test") if split in firsts])


def _pairs_of(parts: Sequence[Part]) -> list[Pair]:
    pairs = []
    for part in parts:
        own = [
            pair._replace(split=part.split) for pair in part.pairs() if (pair.source + pair.target).strip()
        ]
        if any(pair.target.strip() for pair in own):
            pairs += own
        else:
            log.warning(without_targets(part.name, part.split, "translations"))
    return pairs
