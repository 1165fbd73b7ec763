"""All that comes before the first step: data, features, vocabulary, and the run folder's fixed files."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from jaxcap.config import Config
from jaxcap.data.captions import CaptionSet
from jaxcap.data.own_features import common_shape
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.errors import JaxcapError
from jaxcap.metrics.words import split_words
from jaxcap.nn.encoders import Encoder, load_encoder, own_features
from jaxcap.nn.linear import Params
from jaxcap.tasks import word_vectors
from jaxcap.tasks.beginning import Beginning
from jaxcap.tasks.captioning import dataset
from jaxcap.tasks.captioning.batches import TrainingSet
from jaxcap.tasks.captioning.dataset import DataRecord, Split
from jaxcap.tasks.captioning.run import CaptionRun
from jaxcap.tasks.captioning.trained import FILES, Trained, captioner_of
from jaxcap.tasks.image_features import FeatureExtractor
from jaxcap.tasks.run_folder import ENCODER, RunFolder
from jaxcap.tasks.writing.writer import Writer, build_vocabulary, measure_scaling
from jaxcap.tokens import UNKNOWN

log = logging.getLogger(__name__)

_SCALING_IMAGES = 1024


@dataclasses.dataclass(frozen=True)
class Prepared:
    start: Trained
    """With the weights that the first stage starts from."""
    splits: dict[str, Split]
    training_set: TrainingSet


class Photographs:
    """A run's data with its features, whatever is to learn from them."""

    def __init__(
        self, beginning: Beginning, read: dataset.Reader, check: Callable[[Any], None] | None = None
    ) -> None:
        """`check` can refuse the data before the slow work of encoding it."""
        config, parent = beginning.config, beginning.parent
        assert parent is None or isinstance(parent, CaptionRun)
        self._beginning, self._inherited = beginning, parent._trained.record if parent else None
        self.captions = read(config, self._inherited.split_of if self._inherited else None)
        if check:
            check(self.captions)
        self.encoder = _encoder(config, beginning.folder, beginning.saved, parent, self.captions)
        if config.finetune.from_epoch is not None and not (self.encoder.module and self.encoder.params):
            raise JaxcapError(
                f"--finetune.from_epoch: there are no weights to tune in {config.encoder}. Give --encoder."
            )
        beginning.note({"encoder": self.encoder.fingerprint, "word_vectors": word_vectors.digest(config)})
        sizes = ", ".join(f"{len(images):,} {name}" for name, images in self.captions.splits.items())
        beginning.announce(self.captions.layout, f"{sizes} images")
        log.info(f"Encoder: {config.encoder}")

        self.splits = dataset.with_features(
            self.captions.splits, FeatureExtractor(self.encoder, config.precision)
        )
        if not (images := self.splits["train"].images):
            raise JaxcapError(
                f"{config.data} leaves no readable image to train on. Add images, "
                "or try another --split_seed."
            )
        beginning.note({"data": dataset.content_digest(self.splits)})
        self.sentences = [
            " ".join(split_words(text, config.language)) for image in images for text in image.captions
        ]

    def training_set(self, writer: Writer) -> TrainingSet:
        return TrainingSet(self.splits["train"], self.sentences, writer.vocabulary, self._beginning.devices)

    def write_start(
        self, writer: Writer, weights: Params, data: TrainingSet, files: dict[str, bytes]
    ) -> Trained:
        """Writes the run folder's fixed files."""
        before = self._inherited.trained_on if self._inherited else set()
        record = DataRecord(
            digests=self._beginning.digests,
            max_length=data.usual_length,
            splits={
                name: {image.name: digest for image, digest in zip(split.images, split.digests, strict=True)}
                for name, split in self.splits.items()
            },
            trained_before=sorted(before - set(data.split.digests)),
        )
        for name, split in self.splits.items():
            dataset.warn_if_trained_on(name, split, record.trained_on)
        self._beginning.write(dataclasses.asdict(record), files | {ENCODER: self.encoder.content})
        return Trained(writer, weights, self.encoder, record)


def prepare(beginning: Beginning) -> Prepared:
    config, photographs = beginning.config, Photographs(beginning, dataset.read_data)

    def build_files() -> list[bytes]:
        vocabulary = build_vocabulary(photographs.sentences, config.vocabulary)
        return [vocabulary.to_bytes(), safetensors.numpy.save(scaling_of(photographs.splits["train"]))]

    files = beginning.kept_files(FILES, build_files)
    writer = captioner_of(config, files)
    if beginning.parent:
        _check_coverage(writer.vocabulary, photographs.sentences, config)
    data = photographs.training_set(writer)
    weights = beginning.first_weights(writer, data.source_shape)
    if config.word_vectors and not beginning.saved:
        weights = word_vectors.with_word_vectors(weights, writer.vocabulary, config.word_vectors)
    start = photographs.write_start(writer, weights, data, dict(zip(FILES, files, strict=True)))
    return Prepared(start, photographs.splits, data)


def _encoder(
    config: Config,
    folder: RunFolder,
    saved: dict[str, Any] | None,
    parent: CaptionRun | None,
    captions: CaptionSet,
) -> Encoder:
    """A run's own copy where there is one, so that neither the hub nor the first file is needed again."""
    if parent:
        dataset.check_source(config, parent._trained.encoder)
        if (
            config.encoder != parent.config.encoder
            and load_encoder(config.encoder).fingerprint != parent._trained.encoder.fingerprint
        ):
            raise JaxcapError(
                f"--encoder={config.encoder} contradicts --init_from={config.init_from}, which has "
                f"{parent.config.encoder}. Leave the flag out: it is inherited."
            )
        return parent._trained.encoder
    if saved and bool(saved.get("features")) != bool(config.features):
        raise folder.refusal("--features" if saved.get("features") else "photographs, not --features")
    if config.features and not saved:
        return own_features(*common_shape([image.path for own in captions.splits.values() for image in own]))
    is_kept = saved and saved["encoder"] == config.encoder and (folder.path / ENCODER).exists()
    return load_encoder(
        str(folder.path / ENCODER)
        if is_kept and (config.features or not Path(config.encoder).exists())
        else config.encoder
    )


def _check_coverage(vocabulary: Vocabulary, sentences: Sequence[str], config: Config) -> None:
    tokens = np.concatenate([vocabulary.encode(text) for text in sentences[:: len(sentences) // 5000 + 1]])
    share = (tokens == UNKNOWN).sum() / max(len(tokens), 1)
    fact = (
        f"The vocabulary of --init_from={config.init_from} lacks {share:.0%} of the words in these captions."
    )
    if share > 0.5:
        raise JaxcapError(f"{fact}\nCheck --columns.caption, or train without --init_from.")
    if share > 0.1:
        log.warning(f"{fact} The model cannot learn them.")


def scaling_of(train: Split) -> dict[str, np.ndarray]:
    sample = np.unique(np.linspace(0, len(train) - 1, _SCALING_IMAGES).astype(int))
    return measure_scaling(map(train.features, np.array_split(sample, -(-len(sample) // 64))))
