"""A trained captioner."""

import functools
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax

from jaxcap import settings
from jaxcap.config import DATA_FLAGS, DECODING_FLAGS, Config, Decoding
from jaxcap.data.captions import CaptionedImage, CaptionSet
from jaxcap.data.digests import content_digests
from jaxcap.errors import JaxcapError
from jaxcap.metrics.spice import check_spice
from jaxcap.tasks.captioning.dataset import (
    Split,
    check_source,
    read_data,
    warn_if_trained_on,
    with_features,
)
from jaxcap.tasks.captioning.inputs import Input, Source, gather_inputs
from jaxcap.tasks.captioning.scoring import SplitScorer
from jaxcap.tasks.captioning.trained import Trained, read_trained
from jaxcap.tasks.image_features import FeatureExtractor
from jaxcap.tasks.other_data import read_other_data
from jaxcap.tasks.prediction import Prediction, Predictions
from jaxcap.tasks.run import Partners, Run, split_to_score
from jaxcap.tasks.writing.searching import Member, Sentence, batch_size, write
from jaxcap.training.devices import Devices

log = logging.getLogger(__name__)


class CaptionRun(Run):
    def __init__(self, folder: Path, config: Config, trained: Trained) -> None:
        super().__init__(folder, config, trained.writer, trained.weights)
        self._trained = trained
        self._extractor = functools.cache(functools.partial(FeatureExtractor, trained.encoder))
        """Of a precision."""

    def predict(
        self, inputs: Source | Iterable[Source], *, ensemble: Partners = (), **overrides: Any
    ) -> Predictions:
        """Inputs are PIL images, or paths of photographs, folders, .txt lists or COCO image_info files."""
        return Predictions(
            predict_each(self, gather_inputs(inputs), overrides, ensemble, with_attention=True)
        )

    def evaluate(
        self, split: str | None = None, *, ensemble: Partners = (), spice: bool = False, **overrides: Any
    ) -> dict[str, float]:
        """`spice` adds that score, from files that the user has put in place."""
        if spice:
            check_spice()
        name = split_to_score(split)
        record, devices, given = self._trained.record, Devices(), settings.dotted(overrides)
        runs = self._with(ensemble)
        config = self._adjusted(given, DECODING_FLAGS + DATA_FLAGS, runs)
        decoding = self._trained.decoding(config)
        if "data" in given and "features" not in given:  # other images may have the same names
            config = config.replace({"features": None})
        check_source(config, self._trained.encoder)
        if decoding.n_best > 1:
            log.info("Only the first of each image's captions is scored")
        captions = (
            read_other_data(lambda own: self._read(own, record.split_of), config, given)
            if "data" in given
            else self._read(config, record.split_of)
        )
        images = captions.splits[name]
        if split is None and "data" in given and (whole := self._if_all_unseen(captions)):
            name, images = "given", whole
        scored = with_features({name: images}, self._extractor(config.precision))[name]
        if not scored.images:
            others = [
                f"--split={other}" for other in ("val", "test") if other != name and captions.splits[other]
            ]
            raise JaxcapError(
                f"{config.data or 'The generated data'} has no {name} captions to score. "
                f"Try {' or '.join([*others, 'other --data'])}."
            )
        warn_if_trained_on(name, scored, set().union(*(run._trained.record.trained_on for run in runs)))
        if (
            "data" not in given
            and record.splits[name]
            and set(scored.digests) != set(record.splits[name].values())
        ):
            log.warning(
                f"The {name} images have changed since training, so the scores differ from results.json."
            )
        log.info(f"Scoring {len(scored):,} {name} images on {devices}")
        members = [
            Member(
                run._writer_for(config),
                devices.replicate(run._trained.weights),
                (
                    scored
                    if run is self
                    else with_features({name: scored.images}, run._extractor(config.precision))[name]
                ).features,
            )
            for run in runs
        ]
        return self._scorer_for(scored, config, devices).results(members, spice=spice)

    def _read(self, config: Config, known_splits: Mapping[str, str] | None) -> CaptionSet:
        return read_data(config, known_splits)

    def _scorer_for(self, split: Split, config: Config, devices: Devices) -> Any:
        return SplitScorer(split, config.language, self._trained.decoding(config), devices)

    def _written(
        self,
        members: Sequence[Member],
        count: int,
        decoding: Decoding,
        devices: Devices,
        *,
        first_position: int,
        with_attention: bool,
    ) -> Iterator[tuple[list[Sentence], dict[str, Any]]]:
        """Each image's sentences, and any further fields of its prediction."""
        grid = self._trained.encoder.feature_shape[:2]
        for best, *others in write(
            members,
            range(count),
            decoding,
            devices,
            with_attention=with_attention,
            first_position=first_position,
        ):
            attention = None if best.attention is None else best.attention.reshape(-1, *grid)
            yield [best._replace(attention=attention), *others], {}

    def _illustrate(self, inputs: Sequence[Input], split: Split) -> Iterator[Prediction]:
        """For the report."""
        return predict_each(self, inputs, {}, with_attention=True)

    def _with(self, partners: Partners) -> list[Self]:
        runs = super()._with(partners)
        for run in runs:
            own_features = run.config.features or self.config.features
            if own_features and run._trained.record.digests["data"] != self._trained.record.digests["data"]:
                raise JaxcapError(
                    f"--ensemble={run.folder} was not trained on the same --features as {self.folder}. "
                    "Every member reads the same files."
                )
        return runs

    def _if_all_unseen(self, captions: CaptionSet) -> list[CaptionedImage]:
        images = [] if captions.has_own_splits else list(itertools.chain(*captions.splits.values()))
        digests, _ = content_digests([image.path for image in images])
        return images if self._trained.record.trained_on.isdisjoint(digests.values()) else []


def open_run(folder: Path, config: Config) -> CaptionRun:
    return CaptionRun(folder, config, read_trained(folder, config))


def predict_each(
    run: CaptionRun,
    inputs: Sequence[Input],
    overrides: Mapping[str, Any],
    ensemble: Partners = (),
    *,
    with_attention: bool,
) -> Iterator[Prediction]:
    """Predictions as they are made, on this host's devices, in memory that does not grow with the inputs."""
    runs = run._with(ensemble)
    config = run._adjusted(settings.dotted(overrides), DECODING_FLAGS, runs)
    decoding = run._trained.decoding(config)
    devices = Devices(jax.local_devices())
    size = batch_size(len(inputs), decoding, devices)
    extracted = zip(
        *(r._extractor(config.precision).extract([each.photograph for each in inputs]) for r in runs),
        strict=True,
    )
    for start in range(0, len(inputs), size):
        results = list(itertools.islice(extracted, size))
        members = [
            Member(
                r._writer_for(config),
                r._local_weights,
                r._extractor(config.precision).stacked(own, size).__getitem__,
            )
            for r, own in zip(runs, zip(*results, strict=True), strict=True)
        ]
        captions = run._written(
            members, size, decoding, devices, with_attention=with_attention, first_position=start
        )
        for each, own, ((best, *others), further) in zip(
            inputs[start : start + size], results, captions, strict=False
        ):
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
                attention=best.attention,
                **further,
                _photograph=each.photograph if run._trained.encoder.module else None,
            )
