"""Training on photographs: the stages, the scoring, and what the report shows."""

import dataclasses
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jaxcap.nn.linear import Params
from jaxcap.report.page import Example, Exhibit, spread
from jaxcap.tasks.beginning import Beginning
from jaxcap.tasks.captioning.dataset import Split, with_features
from jaxcap.tasks.captioning.inputs import Input
from jaxcap.tasks.captioning.preparation import prepare
from jaxcap.tasks.captioning.run import CaptionRun
from jaxcap.tasks.captioning.trained import Trained
from jaxcap.tasks.image_features import FeatureExtractor
from jaxcap.tasks.job import Job
from jaxcap.tasks.writing.searching import Member
from jaxcap.tasks.writing.stages import build_stages
from jaxcap.training.stage import Stage


def plan_job(
    beginning: Beginning,
    kind: type[CaptionRun] = CaptionRun,
    stages_of: Callable[..., list[Stage]] = build_stages,
) -> Job:
    """Retrieval has another kind of run, and other stages."""
    config, folder, prepared = beginning.config, beginning.folder.path, prepare(beginning)
    start = prepared.start
    decoding = start.decoding(config)
    scorers = {
        name: kind(folder, config, start)._scorer_for(split, config, beginning.devices)
        for name, split in prepared.splits.items()
        if name != "train" and split.images
    }

    def validate(weights: Params) -> dict[str, float]:
        return _judged(scorers["val"].validate, scorers["val"].split, start, weights)

    def score(weights: Params) -> dict[str, dict[str, Any]]:
        return {name: _judged(each.results, each.split, start, weights) for name, each in scorers.items()}

    settled = dataclasses.replace(config, decode=decoding)
    return Job(
        stages=stages_of(
            settled,
            start.writer,
            prepared.training_set,
            validate if "val" in scorers else None,
            start.encoder,
        ),
        first_weights=start.weights,
        run_with=lambda weights: kind(folder, config, start.with_weights(weights)),
        score=score,
        exhibit=lambda run: Exhibit(_examples(run, prepared.splits[next(reversed(scorers), "train")])),
    )


def _judged(
    judge: Callable[[Sequence[Member]], dict[str, float]], split: Split, start: Trained, weights: Params
) -> dict[str, float]:
    """`weights` is on the devices. A fine-tuned encoder's features serve once, so they are not cached."""
    trained = start.with_weights(weights)
    with tempfile.TemporaryDirectory(prefix="jaxcap-") as scratch:
        if trained.encoder is not start.encoder:
            extractor = FeatureExtractor(trained.encoder, trained.writer.precision)
            split = with_features({"": split.images}, extractor, Path(scratch))[""]
        return judge([Member(trained.writer, trained.weights, split.features)])


def _examples(run: CaptionRun, split: Split) -> list[Example]:
    images = spread(split.images)
    predictions = run._illustrate([Input(image.name, image.path) for image in images], split)
    return [
        Example(image.name, own.output, image.captions, None if run.config.features else own.picture())
        for image, own in zip(images, predictions, strict=True)
        if own.output is not None
    ]
