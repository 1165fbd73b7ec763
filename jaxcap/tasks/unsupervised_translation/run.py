"""A trained run that translates both ways."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxcap.config import DATA_FLAGS, DECODING_FLAGS, Config
from jaxcap.data.monolingual.corpus import pairs_to_score
from jaxcap.data.monolingual.generated import habits_folder
from jaxcap.data.parallel.lines import Pair
from jaxcap.errors import JaxcapError
from jaxcap.tasks.places import local_data
from jaxcap.tasks.run import Partners, split_to_score
from jaxcap.tasks.run_folder import read_kept
from jaxcap.tasks.trained_on import Keys, keys_of, trained_on, warn_if_trained_on
from jaxcap.tasks.translation.run import TranslationRun, for_other_data
from jaxcap.tasks.translation.translator import SOURCE_SHAPE
from jaxcap.tasks.unsupervised_translation.lexicon import FILES, Lexicon
from jaxcap.tasks.unsupervised_translation.scoring import TwoWayScorer
from jaxcap.tasks.unsupervised_translation.translator import Direction
from jaxcap.training import progress
from jaxcap.training.devices import Devices

log = logging.getLogger(__name__)


class TwoWayRun(TranslationRun):
    def evaluate(
        self, split: str | None = None, *, ensemble: Partners = (), **overrides: Any
    ) -> dict[str, Any]:
        name, runs, devices = split_to_score(split), self._with(ensemble), Devices()
        given = {"dictionary": None} | for_other_data(overrides)
        config = self._adjusted(given, (*DECODING_FLAGS, *DATA_FLAGS, "dictionary"), runs)
        first = self._writer_for(config)
        scores = dictionary_scores(config, first)
        columns = config.columns.source, config.columns.target
        pairs = pairs_to_score(data_place(config), name, config.direction, columns, config.encoding)
        if not pairs:
            if scores:
                return scores
            raise JaxcapError(
                f"{config.data or 'The generated data'} has no {name} pairs to score. "
                "Give parallel files, as in --data=folder/test."
            )
        warn_of_overlap(name, pairs, trained_on(runs), config.split_seed)
        log.info(f"Scoring {len(pairs):,} pairs, both ways, on {devices}")
        members = [(run._writer_for(config), devices.replicate(run._weights)) for run in runs]
        return TwoWayScorer(pairs, first, config.decode, devices).score(members, final=True) | scores

    def _directions(self) -> list[str]:
        return [*super()._directions(), "{1}-{0}".format(*self.config.direction)]

    def _writer_for(self, config: Config) -> Direction:
        forward: Direction = super()._writer_for(config)
        return forward if forward.name.lower() == str(config.languages).lower() else forward.reverse


def open_run(folder: Path, config: Config) -> TwoWayRun:
    weights = progress.best_weights(folder)
    forward = Direction.reading(0, config, Lexicon(read_kept(folder, FILES)))
    forward.check_fit(weights, SOURCE_SHAPE, folder)
    return TwoWayRun(folder, config, forward, weights)


def data_place(config: Config) -> Path:
    return local_data(config) if config.data else habits_folder()


def dictionary_scores(config: Config, direction: Direction) -> dict[str, float]:
    scores = direction.lexicon.precision(config.dictionary, direction.side) if config.dictionary else {}
    return {f"dictionary/{name}": score for name, score in scores.items()}


def warn_of_overlap(split: str, pairs: Sequence[Pair], known: Keys, seed: int) -> None:
    warn_if_trained_on(
        split, keys_of((side for pair in pairs for side in (pair.source, pair.target)), seed), known
    )
