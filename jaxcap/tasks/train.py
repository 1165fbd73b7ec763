"""From a config to a finished run."""

import dataclasses
import logging
import time
from pathlib import Path
from typing import Any

from jaxcap import settings
from jaxcap.config import (
    FAULTS,
    OWN_FEATURES,
    TFDS,
    BackTranslation,
    Config,
    Critique,
    CrossEntropy,
    Ranking,
    Rewarded,
)
from jaxcap.errors import JaxcapError
from jaxcap.files import is_remote, remove, write_bytes, write_json
from jaxcap.models import HAN, Alignment
from jaxcap.models.bilingual import Bilingual
from jaxcap.nn.decoder import Decoder
from jaxcap.report.page import render_report
from jaxcap.tasks import inheritance, saved_config
from jaxcap.tasks.beginning import Beginning
from jaxcap.tasks.experiments import default_workdir
from jaxcap.tasks.job import Job
from jaxcap.tasks.loading import open_run, task_module
from jaxcap.tasks.places import local_run
from jaxcap.tasks.run import Run
from jaxcap.tasks.run_folder import PLACES, REPORT, RESULTS, RunFolder
from jaxcap.training import hosts
from jaxcap.training.devices import Devices
from jaxcap.training.logs import read_log
from jaxcap.training.loop import Loop
from jaxcap.training.runtime import prepare_process

log = logging.getLogger(__name__)

_KINDS: dict[str, tuple[type, Any, str]] = {
    "retrieval": (Alignment, Ranking, "jaxcap.models.Alignment"),
    "aesthetics": (Decoder, Critique, "a subclass of jaxcap.Decoder"),
    "classification": (HAN, CrossEntropy, "jaxcap.models.HAN"),
    "unsupervised_translation": (Bilingual, BackTranslation, "jaxcap.models.Artetxe or Lample"),
}
"""Each task's kind of model, its objectives, and the model's name for a message."""
_WRITERS = (Decoder, CrossEntropy | Rewarded, "a subclass of jaxcap.Decoder")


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
        job: Job = task_module(config, "job").plan_job(Beginning(config, folder, devices, parent))
        stages = job.stages
        if not stages[-1].validate:
            log.warning("There is no validation split, so the last weights are kept and nothing stops early.")

        loop = Loop(folder.path, devices, on_commit=folder.publish, profile=config.profile)
        is_done = all(loop.is_closed(index, stage) for index, stage in enumerate(stages))
        if is_done:
            reason = loop.why_ended(len(stages) - 1, stages[-1])
            log.info(f"Nothing to train: {config.workdir} is finished, since {reason}. Raise that to go on.")
            hosts.decide(lambda: _follow_data(folder, config))
        else:
            hosts.decide(lambda: _reopen(folder, config))
        loop.seconds["preparation"] = time.perf_counter() - began
        weights = loop.run(stages, job.first_weights)
        run = job.run_with(weights)

        if not hosts.decide((folder.path / RESULTS).exists):
            with loop.timed("scoring"):
                results = job.score(devices.replicate(weights))
                hosts.decide(lambda: _finish(run, job, folder, results))
            spent = ", ".join(f"{cause} {seconds:.0f}" for cause, seconds in loop.seconds.items())
            log.info(f"Done in {time.perf_counter() - began:.0f} s ({spent}). See {config.workdir}/{REPORT}")
    return run


def _settled(config: Config) -> Config:
    """The config checked as flags would be, with paths that hold from any working folder."""
    if not isinstance(config, Config):
        raise JaxcapError("jaxcap.train takes a config, such as jaxcap.experiment('show_attend_tell').")
    model, objective, kind = _KINDS.get(config.task, _WRITERS)
    if not isinstance(config.model, model):
        raise JaxcapError(f"With its objective, the model of {config.name} must be an instance of {kind}.")
    if not isinstance(config.objective, objective):
        names = type(config.objective).__name__, type(config.model).__name__
        raise JaxcapError("The {} objective cannot train a {} model.".format(*names))
    config = settings.override(config, settings.values(config))
    config.check()
    places = {name: _absolute(place) for name in PLACES if (place := getattr(config, name))}
    if config.init_from and not is_remote(config.init_from):
        places["init_from"] = str(local_run(config.init_from).resolve())
    places |= {"encoder": OWN_FEATURES} if config.features else {}
    workdir = config.workdir or default_workdir(config, with_seed=config.seed != 0)
    return dataclasses.replace(config, workdir=workdir, **places)  # type: ignore[arg-type]


def _absolute(place: str) -> str:
    if place.startswith(FAULTS):
        return FAULTS + _absolute(place.removeprefix(FAULTS))
    return (
        place.rstrip("/")
        if is_remote(place) or place.startswith(TFDS)
        else str(Path(place).expanduser().resolve())
    )


def _parent(config: Config) -> Run:
    if f"{_absolute(str(config.workdir))}/".startswith(f"{config.init_from}/"):
        raise JaxcapError(f"--init_from={config.init_from} is never written to. Give a --workdir outside it.")
    folder, parent = inheritance.starting_run(config)
    inheritance.check_inheritance(config, parent)
    try:
        return open_run(folder, parent)
    except JaxcapError as error:
        raise JaxcapError(f"--init_from: {error}") from error


def _reopen(folder: RunFolder, config: Config) -> None:
    remove(folder.path / RESULTS)
    remove(folder.path / REPORT)
    write_json(folder.path / saved_config.FILE, saved_config.to_saved(config))


def _follow_data(folder: RunFolder, config: Config) -> None:
    """Notes where data has moved to, so that `evaluate` finds it."""
    saved = saved_config.read_saved(folder.path)
    moved = saved | {
        flag: getattr(config, flag) for flag in ("data", "images", "features") if config.uses(flag)
    }
    if moved != saved:
        write_json(folder.path / saved_config.FILE, moved)
        folder.publish()


def _finish(run: Run, job: Job, folder: RunFolder, results: dict[str, dict[str, Any]]) -> None:
    config = run.config
    page = render_report(
        title=f"{config.name} on {config.data_name}",
        notes=[f"The {config.generated_data} and their references are generated."] * config.is_generated,
        settings=saved_config.to_saved(run.config),
        results=results,
        log=read_log(folder.path),
        **vars(job.exhibit(run)),
    )
    write_bytes(folder.path / REPORT, page.encode())
    write_json(folder.path / RESULTS, results)
    folder.publish()
