"""A parallel corpus as a data set that keeps a few numbers for each pair, and reads the text when asked."""

import array
import dataclasses
import hashlib
import itertools
import json
import logging
from collections.abc import Iterator, Sequence

import numpy as np

from jaxcap.config import Config
from jaxcap.data.array_cache import cached_arrays
from jaxcap.data.dataset import Dataset
from jaxcap.data.digests import file_digest
from jaxcap.data.listing import without_targets
from jaxcap.data.parallel.layouts import Part, lacks_targets
from jaxcap.data.parallel.lines import Pair
from jaxcap.data.splits import (
    INCOMPLETE,
    OPEN,
    SPLITS,
    TRAIN,
    UNUSED,
    Index,
    Keys,
    Rows,
    hashed_number,
    row_split,
)
from jaxcap.errors import JaxcapError, name_some
from jaxcap.files import digest_of

log = logging.getLogger(__name__)

MOST_HELD_OUT = 5000
"""The hash gives val, and test, at most so many sentences. More would take hours to decode."""
LARGE_BYTES, _MOST_CACHED_PAIRS = 10_000_000, 50_000
_READER_VERSION = 1
"""This is part of each cache key: raise it with any change to how pairs are read or encoded."""


@dataclasses.dataclass(frozen=True)
class Pairs:
    """These are some pairs of a corpus, which each iteration reads from the files."""

    parts: Sequence[Part]
    ends: Sequence[int]
    keys: Keys
    rows: Rows
    corpus_key: object
    """This stands for a large corpus's content and the way it is read. For a small one it is None."""

    @property
    def cache_key(self) -> object:
        return self.corpus_key and (self.corpus_key, digest_of(self.rows.tobytes()))

    def __iter__(self) -> Iterator[Pair]:
        """Yields the pairs.

        A few from a large corpus, such as its held-out ones, are looked for only once.
        """
        if self.corpus_key is None or self.rows.sum() > _MOST_CACHED_PAIRS:
            return self._read()
        cached = cached_arrays(("pairs", self.cache_key), lambda: {"json": _as_bytes(list(self._read()))})
        return itertools.starmap(Pair, json.loads(cached["json"].tobytes()))

    def _read(self) -> Iterator[Pair]:
        for part, rows in zip(self.parts, np.split(self.rows, self.ends[:-1]), strict=True):
            if rows.any():
                yield from itertools.compress(part.pairs(), rows.tobytes())

    def sample(self, count: int) -> "Pairs":
        """Returns the pairs of at most `count` different sources, chosen by hash and not by order."""
        distinct = np.unique(self.keys[self.rows])
        rows = self.rows & (self.keys < distinct[count]) if len(distinct) > count else self.rows
        return dataclasses.replace(self, rows=rows)


def pair_dataset(parts: Sequence[Part], config: Config) -> Dataset:
    """Returns the corpus. A large one's index is cached, so that a run resumes without reading it again."""
    files, key = [file for part in parts for file in part.files], None
    if sum(file.stat().st_size for file in files) >= LARGE_BYTES:
        reading = config.languages, config.columns, config.run_columns, config.table, config.encoding
        contents = [(file.name, file_digest(file, "data")) for file in files]
        key = _READER_VERSION, contents, [part.given for part in parts], reading, config.split_seed
    index = cached_arrays(key and ("index", key), lambda: _index(parts, config.split_seed))
    ends, digest, warnings = json.loads(index["json"].tobytes())
    for warning in warnings:
        log.warning(warning)
    return Dataset(
        Index(index["keys"][:, None], index["codes"], most_drawn=MOST_HELD_OUT),
        lambda rows: Pairs(parts, ends, index["keys"], rows, key),
        lambda codes: digest,
        ", ".join(part.name for part in parts),
    )


def _as_bytes(value: object) -> np.ndarray:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


def _index(parts: Sequence[Part], seed: int) -> dict[str, np.ndarray]:
    """Reads the corpus once. A lone part has no given splits, unless it has a column of them."""
    keys, codes, ends, digest, warnings = array.array("Q"), bytearray(), [], hashlib.sha256(), []
    for part in parts:
        of_file, lopsided, start, has_target = part.given, [], len(codes), False
        try:
            pairs = part.pairs()
        except JaxcapError as error:
            if not lacks_targets(error, part, parts):
                raise
            pairs = iter(())
        for line, source, target, own_split in pairs:
            has_target = has_target or bool(target.strip())
            source, target = " ".join(source.split()), " ".join(target.split())
            split = row_split(own_split, of_file, f"{part.name}, line {line}") if own_split else of_file
            code = SPLITS.index(split) if split else OPEN
            if source or target:
                digest.update(f"{split}\t{source}\t{target}\n".encode(errors="surrogatepass"))
            if bool(source) != bool(target):
                lopsided.append(line)
                # A given test set stays whole, as sacreBLEU would see its files.
                code = {TRAIN: UNUSED, OPEN: INCOMPLETE}.get(code, code)
            keys.append(hashed_number(source, seed))
            codes.append(code if source or target else UNUSED)
        ends.append(len(keys))
        if of_file in ("val", "test") and not has_target:
            codes[start:] = bytes([UNUSED]) * (len(codes) - start)
            warnings.append(without_targets(part.name, of_file, "translations"))
        elif lopsided:
            warnings.append(
                f"{part.name}: {len(lopsided):,} pairs have an empty side, and are not trained on: "
                f"line {name_some(lopsided)}."
            )
    if OPEN in codes and min(codes) < OPEN:
        raise JaxcapError(
            f"{parts[0].name} gives only some of its rows a split. Write train, val or test in each."
        )
    facts = _as_bytes([ends, digest.hexdigest()[:32], warnings])
    return {"keys": np.array(keys, np.uint64), "codes": np.array(codes, np.uint8), "json": facts}
