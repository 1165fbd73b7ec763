"""A trained run, whatever its task."""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax

from jaxcap import settings
from jaxcap.config import Config
from jaxcap.data.splits import SPLITS, split_named
from jaxcap.errors import JaxcapError
from jaxcap.files import read_json
from jaxcap.nn.linear import Params
from jaxcap.tasks import run_folder
from jaxcap.tasks.prediction import Predictions
from jaxcap.tasks.writing.writer import Writer
from jaxcap.training import hosts
from jaxcap.training.devices import Devices

log = logging.getLogger(__name__)


class Run:
    """A run's best weights, ready to use. `jaxcap.train` and `jaxcap.load` make one."""

    def __init__(self, folder: Path, config: Config, writer: Writer, weights: Params) -> None:
        self.folder, self.config, self._writer, self._weights = folder, config, writer, weights

    def __repr__(self) -> str:
        return f"<jaxcap.Run {self.config.name} in {self.folder}>"

    @property
    def results(self) -> dict[str, dict[str, Any]]:
        """Each split's scores, or nothing if training has not ended."""
        file = self.folder / run_folder.RESULTS
        return read_json(file) if file.exists() else {}

    def predict(self, inputs: Any, *, ensemble: "Partners" = (), **overrides: Any) -> Predictions:
        """A prediction for each input, in order. One that cannot be read has an `error` and no output.

        The overrides are `decode` and `precision`, as in `decode={"beam_size": 5}`. `ensemble` holds further
        runs, or their folders, whose probabilities are averaged with this one's.
        """
        raise NotImplementedError

    def evaluate(
        self, split: str | None = None, *, ensemble: "Partners" = (), **overrides: Any
    ) -> dict[str, Any]:
        """The official scores of a split, by default test. Overrides: `predict`'s, and those of the data.

        Other `data` that has no splits, and that the run was not trained on, is by default scored whole.
        """
        raise NotImplementedError

    def export(self, folder: str | os.PathLike[str], *, standalone: bool = False) -> Path:
        """Writes the weights as safetensors, with the vocabulary, the config and a model card.

        `standalone` adds a `jax.export` artefact that decodes without jaxcap.
        """
        from jaxcap.tasks.exporting.export import export

        return export(self, os.fspath(folder), standalone=standalone)

    def _with(self, partners: "Partners") -> list[Self]:
        """This run, and those that decode together with it."""
        from jaxcap.tasks.loading import load

        listed = [partners] if isinstance(partners, str | os.PathLike | Run) else partners
        runs: list[Any] = [self, *(each if isinstance(each, Run) else load(each) for each in listed)]
        for run in runs:
            if run.config.task != self.config.task:
                raise JaxcapError(
                    f"--ensemble={run.folder} is a {run.config.task} run, and {self.folder} a "
                    f"{self.config.task} run."
                )
            if run._writer.vocabulary_files != self._writer.vocabulary_files:
                raise JaxcapError(
                    f"--ensemble={run.folder} has another vocabulary than {self.folder}. "
                    "Train the members on the same text, with the same --vocabulary flags."
                )
        return runs

    def _adjusted(self, given: Mapping[str, Any], allowed: Sequence[str], runs: "Sequence[Run]") -> Config:
        known = [name for name in settings.list_settings(self.config) if name.partition(".")[0] in allowed]
        if unknown := [name for name in given if name not in known]:
            raise settings.unknown_flag(unknown[0], known)
        config = self.config.overridden(given)
        config.check_task()
        config.decode.check([run.config.model for run in runs])
        config.check_data()
        config.decode.check_given(given)
        return config

    def _warn_if_changed(self, digest: str) -> None:
        if digest != hosts.decide(lambda: read_json(self.folder / run_folder.RECORD))["digests"]["data"]:
            log.warning("The data has changed since training, so the scores may differ from results.json.")

    def _writer_for(self, config: Config) -> Any:
        return dataclasses.replace(self._writer, precision=config.precision)

    @functools.cached_property
    def _local_weights(self) -> Params:
        return Devices(jax.local_devices()).replicate(self._weights)


Partners = Run | str | os.PathLike[str] | Iterable[Run | str | os.PathLike[str]]


def split_to_score(split: str | None) -> str:
    if name := split_named(split or "test"):
        return name
    raise JaxcapError(f"--split={split}: choose one of {', '.join(SPLITS)}.")
