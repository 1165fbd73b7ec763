"""All that comes before the first step: data, features, vocabulary, and the run folder's fixed files."""

import dataclasses
import logging
from collections.abc import Sequence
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
from jaxcap.tasks import word_vectors
from jaxcap.tasks.beginning import Beginning
from jaxcap.tasks.captioning import dataset
from jaxcap.tasks.captioning.batches import TrainingSet
from jaxcap.tasks.captioning.dataset import DataRecord, Split
from jaxcap.tasks.captioning.run import CaptionRun
from jaxcap.tasks.captioning.trained import FILES, Trained, captioner_of
from jaxcap.tasks.image_features import FeatureExtractor
from jaxcap.tasks.run_folder import ENCODER, RunFolder
from jaxcap.tasks.writing.writer import build_vocabulary, measure_scaling
from jaxcap.tokens import UNKNOWN

log = logging.getLogger(__name__)

_SCALING_IMAGES = 1024


@dataclasses.dataclass(frozen=True)
class Prepared:
    start: Trained
    """With the weights that the first stage starts from."""
    splits: dict[str, Split]
    training_set: TrainingSet


def prepare(beginning: Beginning) -> Prepared:
    config, parent = beginning.config, beginning.parent
    assert parent is None or isinstance(parent, CaptionRun)
    inherited = parent._trained if parent else None

    captions = dataset.read_data(config, inherited.record.split_of if inherited else None)
    encoder = _encoder(config, beginning.folder, beginning.saved, parent, captions)
    if config.finetune.from_epoch is not None and not (encoder.module and encoder.params):
        raise JaxcapError(
            f"--finetune.from_epoch: there are no weights to tune in {config.encoder}. Give --encoder."
        )
    beginning.note({"encoder": encoder.fingerprint, "word_vectors": word_vectors.digest(config)})
    sizes = ", ".join(f"{len(images):,} {name}" for name, images in captions.splits.items())
    beginning.announce(captions.layout, f"{sizes} images")
    log.info(f"Encoder: {config.encoder}")

    splits = dataset.with_features(captions.splits, FeatureExtractor(encoder, config.precision))
    train = splits["train"]
    if not train.images:
        raise JaxcapError(
            f"{config.data} leaves no readable image to train on. Add images, or try another --split_seed."
        )
    beginning.note({"data": dataset.content_digest(splits)})

    sentences = [
        " ".join(split_words(text, config.language)) for image in train.images for text in image.captions
    ]

    def build_files() -> list[bytes]:
        vocabulary = build_vocabulary(sentences, config.vocabulary)
        return [vocabulary.to_bytes(), safetensors.numpy.save(_measure_scaling(train))]

    files = beginning.kept_files(FILES, build_files)
    writer = captioner_of(config, files)
    vocabulary = writer.vocabulary
    if inherited:
        _check_coverage(vocabulary, sentences, config)
    training_set = TrainingSet(train, sentences, vocabulary, beginning.devices)
    record = DataRecord(
        digests=beginning.digests,
        max_length=training_set.usual_length,
        splits={
            name: {image.name: digest for image, digest in zip(split.images, split.digests, strict=True)}
            for name, split in splits.items()
        },
        trained_before=sorted(inherited.record.trained_on - set(train.digests)) if inherited else [],
    )
    for name, split in splits.items():
        dataset.warn_if_trained_on(name, split, record.trained_on)
    weights = beginning.first_weights(writer, training_set.source_shape)
    if config.word_vectors and not beginning.saved:
        weights = word_vectors.with_word_vectors(weights, vocabulary, config.word_vectors)
    beginning.write(
        dataclasses.asdict(record), dict(zip(FILES, files, strict=True)) | {ENCODER: encoder.content}
    )
    return Prepared(Trained(writer, weights, encoder, record), splits, training_set)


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


def _measure_scaling(train: Split) -> dict[str, np.ndarray]:
    sample = np.unique(np.linspace(0, len(train) - 1, _SCALING_IMAGES).astype(int))
    return measure_scaling(map(train.features, np.array_split(sample, -(-len(sample) // 64))))
