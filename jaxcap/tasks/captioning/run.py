"""A trained run: loading it, and predicting and evaluating with it."""

import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import PIL.Image
import safetensors.numpy

from jaxcap import settings
from jaxcap.config import DATA_FLAGS, DECODING_FLAGS, Config, Decoding
from jaxcap.data.captions import CaptionedImage, CaptionSet
from jaxcap.data.digests import content_digests
from jaxcap.data.splits import SPLITS, split_named
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.errors import JaxcapError
from jaxcap.files import digest_of, read_bytes, read_json
from jaxcap.nn.encoders import PIXELS, Encoder, load_encoder
from jaxcap.nn.linear import Params
from jaxcap.remote import local_path
from jaxcap.tasks import run_folder, saved_config
from jaxcap.tasks.captioning.captioner import Captioner
from jaxcap.tasks.captioning.dataset import (
    DataRecord,
    read_data,
    read_other_data,
    warn_if_trained_on,
    with_features,
)
from jaxcap.tasks.captioning.inputs import Input, Source, gather_inputs
from jaxcap.tasks.captioning.prediction import Prediction, Predictions
from jaxcap.tasks.captioning.scoring import SplitScorer
from jaxcap.tasks.image_features import FeatureExtractor
from jaxcap.training import progress
from jaxcap.training.devices import Devices
from jaxcap.training.runtime import prepare_process

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Trained:
    """What a run folder holds, in memory."""

    captioner: Captioner
    weights: Params
    encoder: Encoder
    record: DataRecord


class Run:
    """A run's best weights, ready to use. `jaxcap.train` and `jaxcap.load` make one."""

    def __init__(self, folder: Path, config: Config, trained: Trained) -> None:
        self.folder, self.config, self._trained = folder, config, trained

    def __repr__(self) -> str:
        return f"<jaxcap.Run {self.config.name} in {self.folder}>"

    @property
    def results(self) -> dict[str, dict[str, float]]:
        """Each split's scores, or nothing if training has not ended."""
        file = self.folder / run_folder.RESULTS
        return read_json(file) if file.exists() else {}

    def predict(self, inputs: Source | Iterable[Source], **overrides: Any) -> Predictions:
        """A prediction for each photograph, in order. One that cannot be read has an `error` and no output.

        Inputs are PIL images, or paths of photographs, folders, .txt lists or COCO image_info files. The
        overrides are `decode` and `precision`, as in `decode={"beam_size": 5}`.
        """
        sources = [inputs] if isinstance(inputs, str | os.PathLike | PIL.Image.Image) else inputs
        return Predictions(predict_each(self, gather_inputs(sources), overrides, with_attention=True))

    def evaluate(self, split: str | None = None, **overrides: Any) -> dict[str, float]:
        """The official scores of a split, by default test. Overrides: `predict`'s, and those of the data.

        Other `data` that has no splits, and none of the run's training images, is by default scored whole.
        """
        name = split_named(split or "test")
        if name is None:
            raise JaxcapError(f"--split={split}: choose one of {', '.join(SPLITS)}.")
        record, devices, given = self._trained.record, Devices(), settings.dotted(overrides)
        config, captioner, decoding = self._adjusted(given, DECODING_FLAGS + DATA_FLAGS)
        if decoding.n_best > 1:
            log.info("Only the first of each image's captions is scored")
        captions = (
            read_other_data(config, given, record.split_of)
            if "data" in given
            else read_data(config, record.split_of)
        )
        images = captions.splits[name]
        if split is None and "data" in given and (whole := self._if_all_unseen(captions)):
            name, images = "given", whole
        scored = with_features({name: images}, self._extractor)[name]
        if not scored.images:
            others = [
                f"--split={other}" for other in ("val", "test") if other != name and captions.splits[other]
            ]
            raise JaxcapError(
                f"{config.data or 'The generated data'} has no {name} captions to score. "
                f"Try {' or '.join([*others, 'other --data'])}."
            )
        warn_if_trained_on(name, scored, record.trained_on)
        if "data" not in given and set(scored.digests) != set(record.splits[name].values()):
            log.warning(
                f"The {name} images have changed since training, so the scores differ from results.json."
            )
        log.info(f"Scoring {len(scored):,} {name} images on {devices}")
        return SplitScorer(captioner, scored, decoding, devices).results(
            devices.replicate(self._trained.weights)
        )

    def _if_all_unseen(self, captions: CaptionSet) -> list[CaptionedImage]:
        images = [] if captions.has_own_splits else list(itertools.chain(*captions.splits.values()))
        digests, _ = content_digests([image.path for image in images])
        return images if self._trained.record.trained_on.isdisjoint(digests.values()) else []

    def _adjusted(
        self, given: Mapping[str, Any], allowed: Sequence[str]
    ) -> tuple[Config, Captioner, Decoding]:
        known = [name for name in settings.list_settings(self.config) if name.partition(".")[0] in allowed]
        if unknown := [name for name in given if name not in known]:
            raise settings.unknown_flag(unknown[0], known)
        config = settings.override(self.config, given)
        if "decode.length_penalty" not in given and (config.decode.sample or config.decode.beam_size == 1):
            config = config.replace({"decode.length_penalty": 0})  # the run's own was for its beams
        config.check()
        config.decode.check_given(given)
        length = config.decode.max_length or self._trained.record.max_length
        captioner = dataclasses.replace(self._trained.captioner, precision=config.precision)
        return config, captioner, dataclasses.replace(config.decode, max_length=length)

    @functools.cached_property
    def _extractor(self) -> FeatureExtractor:
        return FeatureExtractor(self._trained.encoder)

    @functools.cached_property
    def _local_weights(self) -> Params:
        return Devices(jax.local_devices()).replicate(self._trained.weights)


def predict_each(
    run: Run, inputs: Sequence[Input], overrides: Mapping[str, Any], *, with_attention: bool
) -> Iterator[Prediction]:
    """Predictions as they are made, on this host's devices, in memory that does not grow with the inputs."""
    _, captioner, decoding = run._adjusted(settings.dotted(overrides), DECODING_FLAGS)
    devices = Devices(jax.local_devices())
    rows, columns, channels = run._trained.encoder.feature_shape
    blank = np.zeros((rows * columns, channels), np.float16)
    size = captioner.batch_size(len(inputs), decoding, devices)
    extracted = run._extractor.extract([each.photograph for each in inputs])
    for start in range(0, len(inputs), size):
        results = list(itertools.islice(extracted, size))
        usable = [blank if isinstance(result, JaxcapError) else result for result in results]
        features = np.stack(usable + [blank] * (size - len(usable)))
        captions = captioner.caption(
            run._local_weights, features.__getitem__, size, decoding, devices,
            with_attention=with_attention, first_position=start,
        )  # fmt: skip
        for each, result, (best, *others) in zip(
            inputs[start : start + size], results, captions, strict=False
        ):
            if isinstance(result, JaxcapError):
                log.warning(str(result))
                yield Prediction(input=each.name, error=str(result))
                continue
            yield Prediction(
                input=each.name,
                output=best.text,
                score=best.score,
                alternatives=tuple((other.text, other.score) for other in others),
                tokens=tuple(best.tokens),
                attention=None if best.attention is None else best.attention.reshape(-1, rows, columns),
                _photograph=each.photograph,
            )


def load(folder: str | os.PathLike[str], *, trust_code: bool = False) -> Run:
    """Opens a run folder. `trust_code` lets it execute the copy of a user's model file that the run keeps."""
    prepare_process()
    path = local_path(os.fspath(folder)).absolute()
    config = saved_config.from_saved(path, trust_code=trust_code)
    return Run(path, config, read_trained(path, config))


def read_trained(folder: Path, config: Config) -> Trained:
    weights = progress.best_weights(folder)
    record = DataRecord(**read_json(folder / run_folder.RECORD))
    kept = read_kept(folder, record)
    scaling = safetensors.numpy.load(kept[run_folder.SCALING])
    captioner = Captioner(
        config.model, Vocabulary(kept[run_folder.VOCABULARY]), scaling, config.language, config.precision
    )
    encoder = kept_encoder(folder, config.encoder)
    if encoder.fingerprint != record.digests["encoder"]:
        raise JaxcapError(f"{folder / run_folder.ENCODER} is not the encoder that the run was trained with.")
    rows, columns, channels = encoder.feature_shape
    expected = jax.eval_shape(lambda: captioner.first_weights(0, (rows * columns, channels)))
    if jax.tree.map(lambda leaf: leaf.shape, expected) != jax.tree.map(np.shape, weights):
        raise JaxcapError(f"The weights in {folder} do not fit the model that its config.json describes.")
    return Trained(captioner, weights, encoder, record)


def read_kept(folder: Path, record: DataRecord) -> dict[str, bytes]:
    """The vocabulary and the scaling, which mean something only beside the weights trained on them."""
    kept = {}
    for name in (run_folder.VOCABULARY, run_folder.SCALING):
        kept[name] = read_bytes(folder / name)
        if digest_of(kept[name]) != record.digests[name]:
            raise JaxcapError(
                f"{folder / name} is not the file that the run's weights were trained with. Restore it."
            )
    return kept


def kept_encoder(folder: Path, name: str) -> Encoder:
    if name != PIXELS and not (folder / run_folder.ENCODER).exists():
        raise JaxcapError(f"{folder} lacks {run_folder.ENCODER}, its copy of {name}. Restore it.")
    return load_encoder(PIXELS if name == PIXELS else str(folder / run_folder.ENCODER))
