"""Finding a set's critiques and photographs, and keeping the chosen aspects."""

import collections
import dataclasses
import logging
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxcap.config import Config, Critique
from jaxcap.data.captions import CaptionedImage, CaptionSet
from jaxcap.data.captions.feature_files import FeatureFinder
from jaxcap.data.captions.layouts import caption_files
from jaxcap.data.captions.photographs import PhotographFinder
from jaxcap.data.captions.records import Record, assemble, collapsed
from jaxcap.data.critiques import pccd
from jaxcap.data.critiques.aspects import PAPERS_ASPECTS, aspect_named
from jaxcap.data.critiques.table import read_critique_table
from jaxcap.data.splits import split_named
from jaxcap.errors import JaxcapError, name_some

log = logging.getLogger(__name__)

MOST_ASPECTS = 32


@dataclasses.dataclass(frozen=True, kw_only=True)
class CritiquedImage(CaptionedImage):
    aspects: tuple[str, ...]
    """The one that each of its `captions` is about."""
    scores: Mapping[str, float]

    def about(self, aspect: str) -> list[str]:
        return [text for text, own in zip(self.captions, self.aspects, strict=True) if own == aspect]

    @property
    def content(self) -> list[object]:
        return [*super().content, self.aspects, sorted(self.scores.items())]


@dataclasses.dataclass(frozen=True)
class CritiqueSet(CaptionSet):
    aspects: tuple[str, ...]


def read_critiques(
    source: Path,
    config: Config,
    *,
    images: Path | None = None,
    features: Path | None = None,
    known_splits: Mapping[str, str] | None = None,
    aspects: Sequence[str] = (),
) -> CritiqueSet:
    """`aspects` are a trained run's, which the data need not all have. Otherwise the config chooses."""
    assert isinstance(config.objective, Critique)
    allowed = config.objective.lowest_score, config.objective.highest_score
    files = _files(source)
    is_pccd = any(file.suffix.lower() == ".json" for file in files)
    read = {
        file: pccd.read_pccd(file, allowed, config.language)
        if is_pccd
        else read_critique_table(file, config.columns, config.encoding, allowed, config.language)
        for file in files
    }
    found = collections.Counter(record.aspect for records in read.values() for record in records)
    aspects = tuple(aspects or _chosen(config.aspects, found, source, is_pccd))
    if found and not found.keys() & set(aspects):
        raise JaxcapError(
            f"{source} has none of the aspects {name_some(aspects, 8)}, but {name_some(list(found), 8)}."
        )
    if (others := [name for name in found if name not in aspects]) and not is_pccd:
        log.warning(f"{source}: not using the rows on {name_some(others)}.")

    finder = PhotographFinder(
        source if source.is_dir() else source.parent, images, look_around=not source.is_dir()
    )
    locate, located = FeatureFinder(features).locate if features else finder.locate, []
    for file, records in read.items():
        split = split_named(files[file] or "")
        kept = [
            record._replace(split=record.split or split) for record in records if record.aspect in aspects
        ]
        for record, path in locate(file, kept) if kept else ():
            if is_pccd and not (path or features):
                path = pccd.bare_photograph(record.name, file, images)
            located.append((record, path))
    plain = assemble(
        source, "PCCD" if is_pccd else "a table of critiques", located, config.split_seed, known_splits
    )
    by_path = collections.defaultdict(list)
    for record, path in located:
        by_path[path].append(record)
    splits = {
        name: [_critiqued(image, by_path[image.path]) for image in own] for name, own in plain.splits.items()
    }
    return CritiqueSet(splits, plain.has_own_splits, plain.layout, aspects)


def _files(source: Path) -> dict[Path, str | None]:
    if not source.exists():
        raise JaxcapError(f"{source} does not exist. Give --data PCCD's folder, or a table of critiques.")
    if not source.is_dir():
        return {source: None}
    if named := [source / name for name in pccd.FILES if (source / name).exists()]:
        return {named[0]: None}
    if not (files := caption_files(source)):
        raise JaxcapError(
            f"{source} has no {' or '.join(pccd.FILES)}, and no table of image, aspect, comment and score.\n"
            f"To train on generated faults in its photographs, give --data=faults:{source}"
        )
    return files


def _chosen(flag: str | None, found: Mapping[str, int], source: Path, is_pccd: bool) -> list[str]:
    usual = list(PAPERS_ASPECTS) if is_pccd or found.keys() == set(PAPERS_ASPECTS) else sorted(found)
    chosen = list(dict.fromkeys(filter(None, map(aspect_named, (flag or "").split(","))))) or usual
    if unknown := [name for name in chosen if found and name not in found]:
        raise JaxcapError(
            f"--aspects: {source} has no aspect {name_some(unknown)}. It has {name_some(list(found), 10)}."
        )
    if len(chosen) > MOST_ASPECTS:
        raise JaxcapError(
            f"{source} has {len(chosen):,} aspects, and the limit is {MOST_ASPECTS}. Check --columns.aspect, "
            "or give --aspects."
        )
    if not flag and (
        rare := [name for name in chosen if 20 * found.get(name, 0) < max(found.values(), default=0)]
    ):
        raise JaxcapError(
            f"{source} has very few rows on the aspect {name_some(rare)}, which may be a slip.\n"
            "Correct it, or name the aspects, "
            f"as in --aspects={','.join(name for name in chosen if name not in rare)}."
        )
    return chosen


def _critiqued(image: CaptionedImage, records: Sequence[Record]) -> CaptionedImage:
    """Sorted, so that the order of the rows changes nothing. Several scores for an aspect are averaged."""
    sentences = sorted((r.aspect, text) for r in records for text in map(collapsed, r.captions) if text)
    scores = collections.defaultdict(list)
    for record in records:
        if record.score is not None:
            scores[record.aspect].append(record.score)
    aspects, captions = zip(*sentences, strict=True)
    means = {aspect: statistics.fmean(own) for aspect, own in scores.items()}
    return CritiquedImage(image.name, image.path, captions, aspects=aspects, scores=means)
