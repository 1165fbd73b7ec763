"""A trained critic."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from jaxcap.config import FAULTS, Config, Decoding
from jaxcap.data.critiques.generated import faults_table
from jaxcap.data.critiques.layouts import CritiqueSet, read_critiques
from jaxcap.errors import JaxcapError
from jaxcap.remote import local_path
from jaxcap.tasks.aesthetics.critic import FILES, Critic
from jaxcap.tasks.aesthetics.criticising import Criticiser
from jaxcap.tasks.aesthetics.scoring import CritiqueScorer
from jaxcap.tasks.captioning.dataset import Split, local_places
from jaxcap.tasks.captioning.run import CaptionRun
from jaxcap.tasks.captioning.trained import Trained, read_trained
from jaxcap.tasks.prediction import Aspect
from jaxcap.tasks.run import Partners
from jaxcap.tasks.writing.searching import Member, Sentence
from jaxcap.training import progress
from jaxcap.training.devices import Devices


class CriticRun(CaptionRun):
    def __init__(self, folder: Path, config: Config, trained: Trained) -> None:
        super().__init__(folder, config, trained)
        self._criticisers: dict[Any, Criticiser] = {}

    def _read(self, config: Config, known_splits: Mapping[str, str] | None) -> CritiqueSet:
        return read_data(config, known_splits, self._writer_for(config).aspects)

    def _scorer_for(self, split: Split, config: Config, devices: Devices) -> CritiqueScorer:
        critic = self._writer_for(config)
        criticiser = functools.partial(self._criticiser, critic, self._trained.decoding(config), devices)
        return CritiqueScorer(split, critic, criticiser, config.is_generated)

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
        critic: Any = members[0].writer
        for verdict in self._criticiser(critic, decoding, devices, critic.parts[-1])(
            members[0], count, first_position
        ):
            aspects = itertools.starmap(Aspect, itertools.zip_longest(verdict.scores, verdict.sentences))
            yield verdict.critiques, {"aspects": dict(zip(critic.aspects, aspects, strict=True))}

    def _criticiser(self, critic: Critic, decoding: Decoding, devices: Devices, last_part: str) -> Criticiser:
        """Each is kept, since it holds a compiled function."""
        new = Criticiser(critic, decoding, self._trained.record.max_length, devices, last_part)
        return self._criticisers.setdefault((critic.precision, decoding, devices, last_part), new)

    def _with(self, partners: Partners) -> list[Self]:
        if partners:
            raise JaxcapError("A critic takes no --ensemble.")
        return [self]


def open_run(folder: Path, config: Config) -> CriticRun:
    run = CriticRun(folder, config, read_trained(folder, config, FILES, Critic.of))
    begun = [stage["name"] for stage in progress.read_progress(folder) if stage["latest"]]
    if begun and (last := run._writer_for(config).parts[-1]) not in begun:
        raise JaxcapError(f"{folder} has not yet trained its {last}. Its training command resumes it.")
    return run


def read_data(
    config: Config, known_splits: Mapping[str, str] | None, aspects: Sequence[str] = ()
) -> CritiqueSet:
    if config.is_generated:
        photographs = local_path(config.data.removeprefix(FAULTS)) if config.data else None
        return read_critiques(faults_table(photographs), config, known_splits=known_splits, aspects=aspects)
    source, places = local_places(config)
    return read_critiques(source, config, known_splits=known_splits, aspects=aspects, **places)
