"""Scoring a COCO results file against a COCO annotation file, with no model."""

import logging
import os
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxcap.errors import JaxcapError, name_some
from jaxcap.files import read_json
from jaxcap.metrics.captions import CaptionScorer
from jaxcap.metrics.spice import check_spice
from jaxcap.metrics.words import check_language

logger = logging.getLogger(__name__)

Captions = str | os.PathLike[str] | Mapping[Any, Any] | Sequence[Mapping[str, Any]]

_ORDER = "Give the results first and the references second."


def score(
    results: Captions, references: Captions, *, language: str = "en", spice: bool = False
) -> dict[str, float]:
    """The official caption scores, on a 0-100 scale, of the images that have a result.

    Args:
        results: a COCO results file, its loaded content, or a mapping from image id to caption.
        references: a COCO annotation file, its loaded content, or a mapping from image id to captions.
        language: sets how text is split into words. METEOR is computed for English only, and needs Java.
        spice: adds SPICE, from files that the user has put in place.
    """
    if spice:
        check_spice()
    results, results_name = _load(results, "the results")
    references, references_name = _load(references, "the references")
    candidates = _read_results(results, results_name)
    known = _read_references(references, references_name)
    if missing := [image for image in candidates if image not in known]:
        raise JaxcapError(
            f"{len(missing):,} of {len(candidates):,} images in {results_name} have no caption in "
            f"{references_name}: {name_some(missing)}.\n"
            f"Use the references of the same split; these have ids such as {name_some(list(known)[:2])}."
        )
    scored = {image: known[image] for image in candidates}
    check_language([text for texts in scored.values() for text in texts], language, references_name)
    check_language(list(candidates.values()), language, results_name)
    if len(scored) < len(known):
        logger.warning(
            f"Scoring the {len(scored):,} of {len(known):,} images in {references_name} that have a result."
        )
    return CaptionScorer(scored, language).score(candidates, meteor=True, spice=spice).overall


def _load(source: Captions, role: str) -> tuple[Any, str]:
    """The content, and what messages call it."""
    if isinstance(source, str | os.PathLike):
        return read_json(Path(source).expanduser()), str(source)
    return source, role


def _read_results(content: Any, name: str) -> dict[Hashable, str]:
    if isinstance(content, Mapping):
        if "annotations" in content or any(map(_is_list, content.values())):
            raise JaxcapError(f"Expected one caption per image in {name}, but found references.\n{_ORDER}")
        pairs = _checked(list(content.items()), name)
    else:
        pairs = _checked(_records(content, name), name)
    if repeated := [image for image, count in Counter(image for image, _ in pairs).items() if count > 1]:
        raise JaxcapError(f"Images appear twice or more in {name}: {name_some(repeated)}. Keep one of each.")
    return dict(pairs)


def _read_references(content: Any, name: str) -> dict[Hashable, list[str]]:
    if isinstance(content, Mapping) and "annotations" in content:
        pairs = _records(content["annotations"], name)
    elif isinstance(content, Mapping) and "images" in content:
        raise JaxcapError(f'There are no "annotations" in {name}. Use a COCO captions annotation file.')
    elif isinstance(content, Mapping) and all(map(_is_list, content.values())):
        pairs = [(image, text) for image, texts in content.items() for text in texts]
    else:
        raise JaxcapError(f"Expected COCO annotations or a list of captions per image in {name}.\n{_ORDER}")
    references: dict[Hashable, list[str]] = {}
    for image, text in _checked(pairs, name):
        references.setdefault(image, []).append(text)
    return references


def _records(records: Any, name: str) -> list[tuple[Any, Any]]:
    if not _is_list(records):
        raise JaxcapError(f'Expected a list of {{"image_id": ..., "caption": ...}} records in {name}.')
    for number, record in enumerate(records, start=1):
        for field in ("image_id", "caption"):
            if not isinstance(record, Mapping) or record.get(field) is None:
                raise JaxcapError(f'Record {number} in {name} has no "{field}". Every record needs one.')
    return [(record["image_id"], record["caption"]) for record in records]


def _checked(pairs: Sequence[tuple[Any, Any]], name: str) -> list[tuple[str, str]]:
    if not pairs:
        raise JaxcapError(f"There are no captions in {name}.")
    for image, text in pairs:
        if not isinstance(text, str):
            raise JaxcapError(f"A caption of image {image} in {name} is {text!r:.40}, which is not text.")
    # Ids are compared as text: a JSON object's keys are, and tools disagree on 42, "42" and 42.0.
    return [
        (str(image).removesuffix(".0") if isinstance(image, float) else str(image), text)
        for image, text in pairs
    ]


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)
