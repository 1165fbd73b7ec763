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

from jaxcap import settings
from jaxcap.config import DATA_FLAGS, DECODING_FLAGS, Config, Decoding
from jaxcap.data.captions import CaptionedImage, CaptionSet
from jaxcap.data.digests import content_digests
from jaxcap.data.splits import SPLITS, split_named
from jaxcap.errors import JaxcapError
from jaxcap.files import read_json
from jaxcap.nn.linear import Params
from jaxcap.tasks import run_folder
from jaxcap.tasks.captioning.captioner import Captioner
from jaxcap.tasks.captioning.dataset import (
    Split,
    check_source,
    read_data,
    read_other_data,
    warn_if_trained_on,
    with_features,
)
from jaxcap.tasks.captioning.inputs import Input, Source, gather_inputs
from jaxcap.tasks.captioning.prediction import Prediction, Predictions
from jaxcap.tasks.captioning.scoring import SplitScorer
from jaxcap.tasks.captioning.searching import Member, batch_size, caption
from jaxcap.tasks.captioning.trained import Trained
from jaxcap.tasks.image_features import FeatureExtractor
from jaxcap.training.devices import Devices

log = logging.getLogger(__name__)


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

    def predict(
        self, inputs: Source | Iterable[Source], *, ensemble: "Partners" = (), **overrides: Any
    ) -> Predictions:
        """A prediction for each photograph, in order. One that cannot be read has an `error` and no output.

        Inputs are PIL images, or paths of photographs, folders, .txt lists or COCO image_info files. The
        overrides are `decode` and `precision`, as in `decode={"beam_size": 5}`. `ensemble` holds further
        runs, or their folders, whose probabilities are averaged with this one's.
        """
        return Predictions(
            predict_each(self, gather_inputs(inputs), overrides, ensemble, with_attention=True)
        )

    def evaluate(
        self, split: str | None = None, *, ensemble: "Partners" = (), **overrides: Any
    ) -> dict[str, float]:
        """The official scores of a split, by default test. Overrides: `predict`'s, and those of the data.

        Other `data` that has no splits, and none of the run's training images, is by default scored whole.
        """
        name = split_named(split or "test")
        if name is None:
            raise JaxcapError(f"--split={split}: choose one of {', '.join(SPLITS)}.")
        record, devices, given = self._trained.record, Devices(), settings.dotted(overrides)
        runs = self._with(ensemble)
        config, decoding = self._adjusted(given, DECODING_FLAGS + DATA_FLAGS, runs)
        if "data" in given and "features" not in given:  # other images may have the same names
            config = config.replace({"features": None})
        check_source(config, self._trained.encoder)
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
        warn_if_trained_on(name, scored, set().union(*(run._trained.record.trained_on for run in runs)))
        if "data" not in given and set(scored.digests) != set(record.splits[name].values()):
            log.warning(
                f"The {name} images have changed since training, so the scores differ from results.json."
            )
        log.info(f"Scoring {len(scored):,} {name} images on {devices}")
        members = [
            Member(
                run._captioner(config),
                devices.replicate(run._trained.weights),
                (
                    scored if run is self else with_features({name: scored.images}, run._extractor)[name]
                ).features,
            )
            for run in runs
        ]
        return self._scorer(scored, decoding, devices).results(members)

    def _scorer(self, split: Split, decoding: Decoding, devices: Devices) -> Any:
        return SplitScorer(split, self.config.language, decoding, devices)

    def _with(self, partners: "Partners") -> "list[Run]":
        """This run, and those that decode together with it."""
        from jaxcap.tasks.loading import load

        listed = [partners] if isinstance(partners, str | os.PathLike | Run) else partners
        runs = [self, *(each if isinstance(each, Run) else load(each) for each in listed)]
        for run in runs:
            if run.config.task != "captioning":
                raise JaxcapError(f"--ensemble={run.folder} is a {run.config.task} run, and has no decoder.")
            if run._trained.captioner.vocabulary.to_bytes() != self._trained.captioner.vocabulary.to_bytes():
                raise JaxcapError(
                    f"--ensemble={run.folder} has another vocabulary than {self.folder}. "
                    "Train the members on the same captions, with the same --vocabulary flags."
                )
            own_features = run.config.features or self.config.features
            if own_features and run._trained.record.splits != self._trained.record.splits:
                raise JaxcapError(
                    f"--ensemble={run.folder} was not trained on the same --features as {self.folder}. "
                    "Every member reads the same files."
                )
        return runs

    def _captioner(self, config: Config) -> Captioner:
        return dataclasses.replace(self._trained.captioner, precision=config.precision)

    def _if_all_unseen(self, captions: CaptionSet) -> list[CaptionedImage]:
        images = [] if captions.has_own_splits else list(itertools.chain(*captions.splits.values()))
        digests, _ = content_digests([image.path for image in images])
        return images if self._trained.record.trained_on.isdisjoint(digests.values()) else []

    def _adjusted(
        self, given: Mapping[str, Any], allowed: Sequence[str], runs: "Sequence[Run]"
    ) -> tuple[Config, Decoding]:
        known = [name for name in settings.list_settings(self.config) if name.partition(".")[0] in allowed]
        if unknown := [name for name in given if name not in known]:
            raise settings.unknown_flag(unknown[0], known)
        config = settings.override(self.config, given)
        idle = {name: value for name, value in config.decode.idle().items() if name not in given}
        config = config.replace(idle)  # the run's own were for another kind of search
        config.decode.check([run.config.model for run in runs])
        config.check_data()
        config.decode.check_given(given)
        length = config.decode.max_length or self._trained.record.max_length
        return config, dataclasses.replace(config.decode, max_length=length)

    @functools.cached_property
    def _extractor(self) -> FeatureExtractor:
        return FeatureExtractor(self._trained.encoder, self.config.precision)

    @functools.cached_property
    def _local_weights(self) -> Params:
        return Devices(jax.local_devices()).replicate(self._trained.weights)


Partners = Run | str | os.PathLike[str] | Iterable[Run | str | os.PathLike[str]]


def predict_each(
    run: Run,
    inputs: Sequence[Input],
    overrides: Mapping[str, Any],
    ensemble: Partners = (),
    *,
    with_attention: bool,
) -> Iterator[Prediction]:
    """Predictions as they are made, on this host's devices, in memory that does not grow with the inputs."""
    runs = run._with(ensemble)
    config, decoding = run._adjusted(settings.dotted(overrides), DECODING_FLAGS, runs)
    devices = Devices(jax.local_devices())
    rows, columns, _ = run._trained.encoder.feature_shape
    size = batch_size(len(inputs), decoding, devices)
    extracted = zip(*(r._extractor.extract([each.photograph for each in inputs]) for r in runs), strict=True)
    for start in range(0, len(inputs), size):
        results = list(itertools.islice(extracted, size))
        members = [
            Member(r._captioner(config), r._local_weights, r._extractor.stacked(own, size).__getitem__)
            for r, own in zip(runs, zip(*results, strict=True), strict=True)
        ]
        captions = caption(
            members, size, decoding, devices, with_attention=with_attention, first_position=start
        )
        for each, own, (best, *others) in zip(inputs[start : start + size], results, captions, strict=False):
            if errors := [result for result in own if isinstance(result, JaxcapError)]:
                log.warning(str(errors[0]))
                yield Prediction(input=each.name, error=str(errors[0]))
                continue
            yield Prediction(
                input=each.name,
                output=best.text,
                score=best.score,
                alternatives=tuple((other.text, other.score) for other in others),
                tokens=tuple(best.tokens),
                attention=None if best.attention is None else best.attention.reshape(-1, rows, columns),
                _photograph=each.photograph if run._trained.encoder.module else None,
            )
