"""Training a critic: its aspects, its vocabulary and first weights, and what the report shows."""

import dataclasses
import json
import logging
from collections.abc import Sequence
from typing import Any

import safetensors.numpy

from jaxcap.data.critiques.layouts import CritiqueSet
from jaxcap.errors import JaxcapError, name_some
from jaxcap.nn.linear import Params
from jaxcap.report.page import Example, Exhibit, spread
from jaxcap.tasks.aesthetics.critic import FILES, Critic
from jaxcap.tasks.aesthetics.run import CriticRun, read_data
from jaxcap.tasks.aesthetics.stages import build_stages
from jaxcap.tasks.beginning import Beginning
from jaxcap.tasks.captioning.dataset import Split
from jaxcap.tasks.captioning.preparation import Photographs, scaling_of
from jaxcap.tasks.job import Job
from jaxcap.tasks.writing.searching import Member
from jaxcap.tasks.writing.writer import build_vocabulary

log = logging.getLogger(__name__)


def plan_job(beginning: Beginning) -> Job:
    config, parent, folder = beginning.config, beginning.parent, beginning.folder.path
    photographs = Photographs(beginning, read_data, check=_check_aspects)
    critiques: Any = photographs.captions
    log.info(f"Aspects: {', '.join(critiques.aspects)}")

    def build_files() -> list[bytes]:
        earlier = parent._writer if parent else None
        vocabulary = build_vocabulary(photographs.sentences, config.vocabulary)
        if earlier:
            vocabulary = earlier.vocabulary.extended(vocabulary)
            log.info(
                f"The vocabulary of --init_from gains {len(vocabulary) - len(earlier.vocabulary):,} "
                f"{vocabulary.kind}s"
            )
        scaling = earlier.scaling if earlier else scaling_of(photographs.splits["train"])
        return [
            vocabulary.to_bytes(),
            safetensors.numpy.save(scaling),
            json.dumps(critiques.aspects).encode(),
        ]

    files = beginning.kept_files(FILES, build_files, inherits=False)
    critic = Critic.of(config, files)
    data = photographs.training_set(critic)
    weights = beginning.first_weights(critic, data.source_shape, inherits=False)
    if parent:
        weights = critic.started_from(weights, parent._writer, parent._weights)
    start = photographs.write_start(critic, weights, data, dict(zip(FILES, files, strict=True)))

    untrained = CriticRun(folder, config, start)
    held_out = {name: split for name, split in photographs.splits.items() if name != "train" and split.images}
    scorers = {
        name: untrained._scorer_for(split, config, beginning.devices) for name, split in held_out.items()
    }

    def validate(part: str, weights: Params) -> dict[str, float]:
        return scorers["val"].validate(part, Member(critic, weights, held_out["val"].features))

    def score(weights: Params) -> dict[str, dict[str, Any]]:
        return {
            name: own.results([Member(critic, weights, own.split.features)]) for name, own in scorers.items()
        }

    return Job(
        stages=build_stages(
            config, critic, data, start.record.max_length, validate if "val" in scorers else None
        ),
        first_weights=weights,
        run_with=lambda weights: CriticRun(folder, config, dataclasses.replace(start, weights=weights)),
        score=score,
        exhibit=lambda run: Exhibit(_examples(run, photographs.splits[next(reversed(scorers), "train")])),
    )


def _check_aspects(critiques: CritiqueSet) -> None:
    images: Sequence[Any] = critiques.splits["train"]
    for lack, field in (("comments", "aspects"), ("scores", "scores")):
        has = {aspect for image in images for aspect in getattr(image, field)}
        if images and (lacking := [aspect for aspect in critiques.aspects if aspect not in has]):
            raise JaxcapError(
                f"The aspect {name_some(lacking)} has no {lack} to train on. Add some, "
                "or leave it out of --aspects."
            )


def _examples(run: CriticRun, split: Split) -> list[Example]:
    images: Sequence[Any] = spread(split.images)
    examples = []
    for image, own in zip(images, run.predict([image.path for image in images]), strict=True):
        references = [
            f"Reference, {aspect} {score:g}: {' '.join(image.about(aspect)):.300}"
            for aspect, score in image.scores.items()
        ]
        if own.output is not None:
            picture = None if run.config.features else own.picture()
            examples.append(Example(image.name, own.output, [*own.aspect_lines, *references], picture))
    return examples
