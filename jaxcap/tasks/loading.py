"""Opening a run folder, whatever its task."""

import importlib
import os
from pathlib import Path
from types import ModuleType

from jaxcap.config import Config
from jaxcap.tasks import saved_config
from jaxcap.tasks.places import local_run
from jaxcap.tasks.run import Run
from jaxcap.training.runtime import prepare_process


def load(folder: str | os.PathLike[str], *, trust_code: bool = False) -> Run:
    """Opens a run folder or an export, which may be `OWNER/NAME` on the Hugging Face hub.

    `trust_code` lets it execute the copy of a user's model file that the run keeps.
    """
    prepare_process()
    path = local_run(os.fspath(folder)).absolute()
    return open_run(path, saved_config.from_saved(path, trust_code=trust_code))


def open_run(folder: Path, config: Config) -> Run:
    return task_module(config, "run").open_run(folder, config)


def task_module(config: Config, name: str) -> ModuleType:
    """Each task is a package with `run.open_run(folder, config)` and `job.plan_job(beginning)`."""
    return importlib.import_module(f"jaxcap.tasks.{config.task}.{name}")
