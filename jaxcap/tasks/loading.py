"""Opening a run folder, whatever its task."""

import os
from pathlib import Path

from jaxcap.config import Config
from jaxcap.remote import local_path
from jaxcap.tasks import saved_config
from jaxcap.tasks.captioning.run import Run
from jaxcap.tasks.captioning.trained import Trained, read_trained
from jaxcap.tasks.retrieval.run import RetrievalRun
from jaxcap.training.runtime import prepare_process


def load(folder: str | os.PathLike[str], *, trust_code: bool = False) -> Run:
    """Opens a run folder. `trust_code` lets it execute the copy of a user's model file that the run keeps."""
    prepare_process()
    path = local_path(os.fspath(folder)).absolute()
    config = saved_config.from_saved(path, trust_code=trust_code)
    return run_of(path, config, read_trained(path, config))


def run_of(folder: Path, config: Config, trained: Trained) -> Run:
    return (RetrievalRun if config.task == "retrieval" else Run)(folder, config, trained)
