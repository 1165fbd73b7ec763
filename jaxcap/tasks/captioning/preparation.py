"""All that comes before the first step: data, features, vocabulary, and the run folder's fixed files."""

import dataclasses
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from jaxcap.config import Config, Rewarded, VocabularySettings
from jaxcap.data.captions import CaptionSet
from jaxcap.data.own_features import common_shape
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.errors import JaxcapError
from jaxcap.files import digest_of, read_bytes, read_json, write_bytes, write_json
from jaxcap.metrics.words import split_words
from jaxcap.nn.encoders import Encoder, load_encoder, own_features
from jaxcap.nn.precision import resolve_precision
from jaxcap.objectives.rewards import parse_reward
from jaxcap.tasks import saved_config
from jaxcap.tasks.captioning import dataset, word_vectors
from jaxcap.tasks.captioning.batches import TrainingSet
from jaxcap.tasks.captioning.captioner import Captioner, measure_scaling
from jaxcap.tasks.captioning.dataset import DataRecord, Split
from jaxcap.tasks.captioning.trained import Trained, read_kept
from jaxcap.tasks.image_features import FeatureExtractor
from jaxcap.tasks.run_folder import ENCODER, RECORD, SCALING, VOCABULARY, RunFolder
from jaxcap.tokens import UNKNOWN
from jaxcap.training import hosts
from jaxcap.training.devices import Devices
from jaxcap.user_code import fault_in

log = logging.getLogger(__name__)

_SCALING_IMAGES = 1024
_FEW_CAPTIONS = 2000


@dataclasses.dataclass(frozen=True)
class Prepared:
    start: Trained
    """With the weights that the first stage starts from."""
    splits: dict[str, Split]
    training_set: TrainingSet


def prepare(
    config: Config, folder: RunFolder, devices: Devices, parent: tuple[Config, Trained] | None
) -> Prepared:
    """Checks a run that resumes against what it was made with, or starts a new one."""
    saved = hosts.decide(folder.resumable)
    resumed = None
    if saved:
        folder.check_resumable(saved, config)
        resumed = DataRecord(**hosts.decide(lambda: read_json(folder.path / RECORD)))
    inherited = parent[1] if parent else None

    captions = dataset.read_data(config, inherited.record.split_of if inherited else None)
    encoder = _encoder(config, folder, saved, parent, captions)
    if config.finetune.from_epoch is not None and not (encoder.module and encoder.params):
        raise JaxcapError(
            f"--finetune.from_epoch: there are no weights to tune in {config.encoder}. Give --encoder."
        )
    digests = {
        "encoder": encoder.fingerprint,
        "init_from": _weights_digest(inherited),
        "objective.reward": _reward_digest(config),
        "word_vectors": word_vectors.digest(config),
    }
    _check_contents(folder, resumed, digests)
    sizes = ", ".join(f"{len(images):,} {name}" for name, images in captions.splits.items())
    source = (
        f"{config.data} ({captions.layout})"
        if config.data
        else "generated scenes, with a model scaled to them (no --data)"
    )
    log.info(f"Data: {source}: {sizes} images")
    log.info(f"Encoder: {config.encoder}")
    log.info(f"Devices: {devices}, with {resolve_precision(config.precision)} products")

    splits = dataset.with_features(captions.splits, FeatureExtractor(encoder, config.precision))
    train = splits["train"]
    if not train.images:
        raise JaxcapError(
            f"{config.data} leaves no readable image to train on. Add images, or try another --split_seed."
        )
    digests["data"] = dataset.content_digest(splits)
    _check_contents(folder, resumed, digests)

    sentences = [
        " ".join(split_words(text, config.language)) for image in train.images for text in image.captions
    ]

    def fixed_files() -> dict[str, bytes]:
        if resumed:
            return read_kept(folder.path, resumed)
        vocabulary = (
            inherited.captioner.vocabulary if inherited else _build_vocabulary(sentences, config.vocabulary)
        )
        scaling = inherited.captioner.scaling if inherited else _measure_scaling(train)
        return {VOCABULARY: vocabulary.to_bytes(), SCALING: safetensors.numpy.save(scaling)}

    files = hosts.decide(fixed_files)
    vocabulary = Vocabulary(files[VOCABULARY])
    captioner = Captioner(
        config.model, vocabulary, safetensors.numpy.load(files[SCALING]), config.language, config.precision
    )
    if inherited:
        _check_coverage(vocabulary, sentences, config)
    training_set = TrainingSet(train, sentences, vocabulary, devices)
    record = DataRecord(
        digests=digests | {name: digest_of(content) for name, content in files.items()},
        max_length=training_set.usual_length,
        splits={
            name: {image.name: digest for image, digest in zip(split.images, split.digests, strict=True)}
            for name, split in splits.items()
        },
        trained_before=sorted(inherited.record.trained_on - set(train.digests)) if inherited else [],
    )
    for name, split in splits.items():
        dataset.warn_if_trained_on(name, split, record.trained_on)
    weights = inherited.weights if inherited else _first_weights(captioner, config, training_set)
    if config.word_vectors and not resumed:
        weights = word_vectors.with_word_vectors(weights, vocabulary, config.word_vectors)
    count = sum(leaf.size for leaf in jax.tree.leaves(weights))
    log.info(
        f"Model: {type(config.model).__name__}, {count:,} weights, {len(vocabulary):,} {vocabulary.kind}s"
    )
    if not resumed:
        hosts.decide(lambda: _write_fixed_files(folder, config, record, encoder, files))
    return Prepared(Trained(captioner, weights, encoder, record), splits, training_set)


def _encoder(
    config: Config,
    folder: RunFolder,
    saved: dict[str, Any] | None,
    parent: tuple[Config, Trained] | None,
    captions: CaptionSet,
) -> Encoder:
    """A run's own copy where there is one, so that neither the hub nor the first file is needed again."""
    if parent:
        dataset.check_source(config, parent[1].encoder)
        if (
            config.encoder != parent[0].encoder
            and load_encoder(config.encoder).fingerprint != parent[1].encoder.fingerprint
        ):
            raise JaxcapError(
                f"--encoder={config.encoder} contradicts --init_from={config.init_from}, which has "
                f"{parent[0].encoder}. Leave the flag out: it is inherited."
            )
        return parent[1].encoder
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


def _check_contents(folder: RunFolder, resumed: DataRecord | None, digests: dict[str, str | None]) -> None:
    for flag, digest in digests.items():
        if resumed and resumed.digests.get(flag) != digest:
            what = "its photographs, captions or splits differ" if flag == "data" else "its content differs"
            raise folder.refusal(f"other --{flag}: {what}")


def _weights_digest(trained: Trained | None) -> str | None:
    return (
        digest_of(b"".join(leaf.tobytes() for leaf in jax.tree.leaves(trained.weights))) if trained else None
    )


def _reward_digest(config: Config) -> str | None:
    terms = parse_reward(config.objective.reward) if isinstance(config.objective, Rewarded) else ()
    sources = [read_bytes(term.file) for term in terms if term.file]
    return digest_of(b"".join(sources)) if sources else None


def _build_vocabulary(sentences: Sequence[str], settings: VocabularySettings) -> Vocabulary:
    min_count = settings.min_count or (1 if len(sentences) < _FEW_CAPTIONS else 5)
    size = settings.size or (30_000 if settings.kind == "word" else 4_000)
    return Vocabulary.build(sentences, kind=settings.kind, min_count=min_count, size=size)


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


def _first_weights(captioner: Captioner, config: Config, data: TrainingSet) -> Any:
    is_users = bool(saved_config.model_source(config.model))
    try:
        weights = jax.device_get(captioner.first_weights(config.seed, data.feature_shape))
        if is_users:  # some faults, such as nn.Dropout, show only in use
            captioner.readout_shapes(data.feature_shape)
        return weights
    except Exception as error:
        if not is_users:
            raise
        raise fault_in(Path(str(sys.modules[type(config.model).__module__].__file__)), error) from error


def _write_fixed_files(
    folder: RunFolder, config: Config, record: DataRecord, encoder: Encoder, files: dict[str, bytes]
) -> None:
    # Read first: these may be the very copies that are about to be cleared.
    copies = {
        saved_config.MODEL_FILE: saved_config.model_source(config.model),
        ENCODER: encoder.content or None,
    }
    folder.clear()
    write_json(
        folder.path / saved_config.FILE, saved_config.to_saved(config)
    )  # first: it marks the folder as a run
    write_json(folder.path / RECORD, dataclasses.asdict(record))
    for name, content in (files | copies).items():
        if isinstance(content, bytes):
            write_bytes(folder.path / name, content)
