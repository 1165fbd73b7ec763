"""Captioned photographs joined to their features, and the record of them that a run keeps."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float16, Int

from jaxcap.config import Config
from jaxcap.data.captions import CaptionedImage, CaptionSet, read_captions
from jaxcap.data.feature_store import FeatureStore
from jaxcap.data.scenes import scenes_folder
from jaxcap.errors import JaxcapError, name_some
from jaxcap.metrics.words import check_language
from jaxcap.nn.encoders import Encoder
from jaxcap.remote import local_path
from jaxcap.tasks.image_features import FeatureExtractor
from jaxcap.tasks.places import local_data

log = logging.getLogger(__name__)

_FAILURES_EXPLAINED = 10


@dataclasses.dataclass(frozen=True)
class Split:
    images: list[CaptionedImage]
    digests: list[str]
    store: FeatureStore

    def __len__(self) -> int:
        return len(self.images)

    def features(self, indices: Int[np.ndarray, " images"]) -> Float16[np.ndarray, "images regions channels"]:
        return self.store.read([self.digests[index] for index in indices])


@dataclasses.dataclass(frozen=True)
class DataRecord:
    """The content of a run's `data.json`."""

    digests: dict[str, str | None]
    """The contents behind the flags that hold paths, by flag."""
    max_length: int
    """What `--decode.max_length` defaults to."""
    splits: dict[str, dict[str, str]]
    """Each split's images: a name, and a digest of the file."""
    trained_before: list[str]
    """The digests of further images, which the runs before this one trained on."""

    @property
    def split_of(self) -> dict[str, str]:
        return {name: split for split, images in self.splits.items() for name in images}

    @property
    def trained_on(self) -> set[str]:
        return {*self.splits["train"].values(), *self.trained_before}


Reader = Callable[[Config, Mapping[str, str] | None], CaptionSet]
"""Its second argument has the splits that an earlier run gave the images."""


def local_places(config: Config) -> tuple[Path, dict[str, Any]]:
    """The data, and the `images` and `features` that go with it."""
    source = (
        local_data(config, alone=bool(config.images or config.features))
        if config.data
        else scenes_folder() / "captions.csv"
    )
    images = local_path(config.images) if config.images else None
    return source, {
        "images": images,
        "features": local_path(config.features, alone=True) if config.features else None,
    }


def read_data(config: Config, known_splits: Mapping[str, str] | None) -> CaptionSet:
    source, places = local_places(config)
    captions = read_captions(
        source,
        **places,
        image_column=config.columns.image,
        caption_column=config.columns.caption,
        group_column=config.columns.group,
        encoding=config.encoding,
        split_seed=config.split_seed,
        known_splits=known_splits,
    )
    texts = [text for images in captions.splits.values() for image in images for text in image.captions]
    check_language(texts, config.language, config.data or "the generated scenes")
    return captions


def check_source(config: Config, encoder: Encoder) -> None:
    """Refuses photographs for a run that was trained on the user's features, and the reverse."""
    if config.features and encoder.module is not None:
        raise JaxcapError(
            "--features: the run was trained on photographs, through its encoder. Leave it out."
        )
    if encoder.module is None and not config.features:
        raise JaxcapError(
            "The run was trained on your own features. Give those of this data with --features."
        )


def with_features(
    splits: Mapping[str, Sequence[CaptionedImage]], extractor: FeatureExtractor, scratch: Path | None = None
) -> dict[str, Split]:
    """The splits, less the photographs that cannot be read, which are counted and named."""
    store, digests, failures = extractor.stored(
        [image.path for images in splits.values() for image in images], scratch
    )
    if failures and extractor.encoder.module is None:
        others = f" So it is with {len(failures) - 1:,} more files." if len(failures) > 1 else ""
        raise JaxcapError(f"--features: {next(iter(failures.values()))}{others}")
    if failures:
        for reason in list(failures.values())[:_FAILURES_EXPLAINED]:
            log.warning(reason)
        names = name_some([path.name for path in failures], 100)
        log.warning(f"Skipped images that cannot be read ({len(failures):,}): {names}.")
    readable = {name: [image for image in images if image.path in digests] for name, images in splits.items()}
    return {
        name: Split(images, [digests[image.path] for image in images], store)
        for name, images in readable.items()
    }


def content_digest(splits: Mapping[str, Split]) -> str:
    content: list[Any] = [
        [name, [image.content for image in split.images], split.digests] for name, split in splits.items()
    ]
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:32]


def warn_if_trained_on(name: str, split: Split, trained_on: Collection[str]) -> None:
    seen = [
        image.name for image, digest in zip(split.images, split.digests, strict=True) if digest in trained_on
    ]
    if seen and name != "train":
        log.warning(
            f"{len(seen):,} of the {len(split):,} {name} images were also trained on, "
            f"which flatters the scores: {name_some(seen)}."
        )
