"""From a config to a finished run."""

import dataclasses
import logging
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from jaxcap import settings
from jaxcap.config import OWN_FEATURES, Config
from jaxcap.errors import JaxcapError
from jaxcap.files import is_remote, remove, write_bytes, write_json
from jaxcap.models import Alignment
from jaxcap.nn.decoder import Decoder
from jaxcap.nn.linear import Params
from jaxcap.tasks import inheritance, saved_config
from jaxcap.tasks.captioning.dataset import Split, with_features
from jaxcap.tasks.captioning.inputs import Input
from jaxcap.tasks.captioning.preparation import prepare
from jaxcap.tasks.captioning.run import Run, predict_each
from jaxcap.tasks.captioning.searching import Member
from jaxcap.tasks.captioning.stages import build_stages
from jaxcap.tasks.captioning.trained import Trained, read_trained
from jaxcap.tasks.experiments import default_workdir
from jaxcap.tasks.image_features import FeatureExtractor
from jaxcap.tasks.loading import run_of
from jaxcap.tasks.retrieval.run import rank_each
from jaxcap.tasks.retrieval.stages import ranking_stage
from jaxcap.tasks.run_folder import REPORT, RESULTS, RunFolder
from jaxcap.training import hosts
from jaxcap.training.devices import Devices
from jaxcap.training.logs import read_log
from jaxcap.training.loop import Loop
from jaxcap.training.runtime import prepare_process

log = logging.getLogger(__name__)

_EXAMPLES = 8
_PLACES = ("data", "images", "features", "word_vectors", "init_from")


def train(config: Config) -> Run:
    """Trains, or resumes, the run that the config describes, and scores its best weights."""
    began = time.perf_counter()
    config = _settled(config)
    prepare_process()
    devices = Devices()
    devices.check_divides(config.train.batch_size)
    folder = RunFolder(str(config.workdir))
    parent = _parent(config) if config.init_from else None
    with folder.locked():
        prepared = prepare(config, folder, devices, parent)
        start = prepared.start
        decoding = dataclasses.replace(
            config.decode, max_length=config.decode.max_length or start.record.max_length
        )
        scorers = {
            name: run_of(folder.path, config, start)._scorer(split, decoding, devices)
            for name, split in prepared.splits.items()
            if name != "train" and split.images
        }
        if "val" not in scorers:
            log.warning(
                "There are no validation images, so the last weights are kept and nothing stops early."
            )

        def validate(weights: Params) -> dict[str, float]:
            return _judged(scorers["val"].validate, scorers["val"].split, start, weights)

        parts = start.captioner, prepared.training_set, validate if "val" in scorers else None
        if config.task == "retrieval":
            stages = [ranking_stage(config, *parts)]
        else:
            stages = build_stages(dataclasses.replace(config, decode=decoding), *parts, start.encoder)

        loop = Loop(folder.path, devices, on_commit=folder.publish, profile=config.profile)
        is_done = all(loop.is_closed(index, stage) for index, stage in enumerate(stages))
        if is_done:
            reason = loop.why_ended(len(stages) - 1, stages[-1])
            log.info(f"Nothing to train: {config.workdir} is finished, since {reason}. Raise that to go on.")
            hosts.decide(lambda: _follow_data(folder, config))
        else:
            hosts.decide(lambda: _reopen(folder, config))
        loop.seconds["preparation"] = time.perf_counter() - began
        weights = loop.run(stages, start.weights)
        run = run_of(folder.path, config, start.with_weights(weights))

        if not hosts.decide((folder.path / RESULTS).exists):
            with loop.timed("scoring"):
                on_devices = devices.replicate(weights)
                results = {
                    name: _judged(scorer.results, scorer.split, start, on_devices)
                    for name, scorer in scorers.items()
                }
                shown = prepared.splits[next(reversed(scorers), "train")]
                hosts.decide(lambda: _finish(run, folder, results, shown))
            spent = ", ".join(f"{cause} {seconds:.0f}" for cause, seconds in loop.seconds.items())
            log.info(f"Done in {time.perf_counter() - began:.0f} s ({spent}). See {config.workdir}/{REPORT}")
    return run


def _judged(
    judge: Callable[[Sequence[Member]], dict[str, float]], split: Split, start: Trained, weights: Params
) -> dict[str, float]:
    """`weights` is on the devices. A fine-tuned encoder's features serve once, so they are not cached."""
    trained = start.with_weights(weights)
    with tempfile.TemporaryDirectory(prefix="jaxcap-") as scratch:
        if trained.encoder is not start.encoder:
            split = with_features(
                {"": split.images},
                FeatureExtractor(trained.encoder, trained.captioner.precision),
                Path(scratch),
            )[""]
        return judge([Member(trained.captioner, trained.weights, split.features)])


def _settled(config: Config) -> Config:
    """The config checked as flags would be, with paths that hold from any working folder."""
    if not isinstance(config, Config):
        raise JaxcapError("jaxcap.train takes a config, such as jaxcap.experiment('show_attend_tell').")
    if not isinstance(config.model, Alignment if config.task == "retrieval" else Decoder):
        kind = "jaxcap.models.Alignment" if config.task == "retrieval" else "a subclass of jaxcap.Decoder"
        raise JaxcapError(f"With its objective, the model of {config.name} must be an instance of {kind}.")
    config = settings.override(config, settings.values(config))
    config.check()
    places = {name: _absolute(place) for name in _PLACES if (place := getattr(config, name))}
    places |= {"encoder": OWN_FEATURES} if config.features else {}
    workdir = config.workdir or default_workdir(config, with_seed=config.seed != 0)
    return dataclasses.replace(config, workdir=workdir, **places)  # type: ignore[arg-type]


def _absolute(place: str) -> str:
    return place.rstrip("/") if is_remote(place) else str(Path(place).expanduser().resolve())


def _parent(config: Config) -> tuple[Config, Trained]:
    if f"{_absolute(str(config.workdir))}/".startswith(f"{config.init_from}/"):
        raise JaxcapError(f"--init_from={config.init_from} is never written to. Give a --workdir outside it.")
    folder, parent = inheritance.starting_run(config)
    inheritance.check_inheritance(config, parent)
    try:
        return parent, read_trained(folder, parent)
    except JaxcapError as error:
        raise JaxcapError(f"--init_from: {error}") from error


def _reopen(folder: RunFolder, config: Config) -> None:
    remove(folder.path / RESULTS)
    remove(folder.path / REPORT)
    write_json(folder.path / saved_config.FILE, saved_config.to_saved(config))


def _follow_data(folder: RunFolder, config: Config) -> None:
    """Notes where data has moved to, so that `evaluate` finds it."""
    saved = saved_config.read_saved(folder.path)
    if (
        moved := saved | {"data": config.data, "images": config.images, "features": config.features}
    ) != saved:
        write_json(folder.path / saved_config.FILE, moved)
        folder.publish()


def _finish(run: Run, folder: RunFolder, results: dict[str, dict[str, float]], shown: Split) -> None:
    from jaxcap.report.page import Example, render_report

    images = [
        shown.images[index] for index in np.unique(np.linspace(0, len(shown) - 1, _EXAMPLES).astype(int))
    ]
    inputs = [Input(image.name, image.path) for image in images]
    if run.config.task == "retrieval":
        sentences = [text for image in shown.images for text in image.captions]
        predictions = rank_each(run, inputs, sentences, False, {})
    else:
        predictions = predict_each(run, inputs, {}, with_attention=True)
    examples = [
        Example(
            image.name,
            prediction.output,
            image.captions,
            None if run.config.features else prediction.picture(),
        )
        for image, prediction in zip(images, predictions, strict=True)
        if prediction.output is not None
    ]
    page = render_report(
        title=f"{run.config.name} on {Path(run.config.data).name if run.config.data else 'generated scenes'}",
        notes=[] if run.config.data else ["The scenes and their captions are generated."],
        settings=saved_config.to_saved(run.config),
        results=results,
        log=read_log(folder.path),
        examples=examples,
    )
    write_bytes(folder.path / REPORT, page.encode())
    write_json(folder.path / RESULTS, results)
    folder.publish()
