"""A trained translator."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxcap import settings
from jaxcap.config import DATA_FLAGS, DECODING_FLAGS, Config
from jaxcap.data.parallel.corpus import Corpus
from jaxcap.data.parallel.generated import phrases_folder
from jaxcap.data.parallel.layouts import find_parts
from jaxcap.data.parallel.lines import read_sentences
from jaxcap.errors import JaxcapError
from jaxcap.remote import local_file
from jaxcap.tasks.places import local_data
from jaxcap.tasks.prediction import Prediction, Predictions
from jaxcap.tasks.run import Partners, Run, split_to_score
from jaxcap.tasks.run_folder import read_kept
from jaxcap.tasks.trained_on import Keys, is_mostly_new, trained_on, warn_if_trained_on
from jaxcap.tasks.translation.scoring import PairScorer
from jaxcap.tasks.translation.translating import translate
from jaxcap.tasks.translation.translator import FILES, SOURCE_SHAPE, Translator
from jaxcap.training import progress
from jaxcap.training.devices import Devices

log = logging.getLogger(__name__)

Text = str | os.PathLike[str]


class TranslationRun(Run):
    def predict(
        self, inputs: Text | Iterable[Text], *, ensemble: Partners = (), **overrides: Any
    ) -> Predictions:
        """A string is one sentence. A `Path` is a file with a sentence on each line."""
        sentences: list[str] = []
        for each in inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]:
            if not isinstance(each, str | os.PathLike):
                raise JaxcapError(f"Cannot translate a {type(each).__name__}. Give sentences, or a Path.")
            sentences += (
                [each]
                if isinstance(each, str)
                else read_sentences(local_file(os.fspath(each)), only_utf8=True)
            )
        return Predictions(translate_each(self, sentences, overrides, ensemble, with_attention=True))

    def evaluate(
        self, split: str | None = None, *, ensemble: Partners = (), **overrides: Any
    ) -> dict[str, Any]:
        name, given = split_to_score(split), for_other_data(overrides)
        runs, devices = self._with(ensemble), Devices()
        config = self._adjusted(given, DECODING_FLAGS + DATA_FLAGS, runs)
        corpus, known = read_corpus(config), trained_on(runs)
        rows = corpus.rows(name)
        if "data" in given and _is_scored_whole(corpus, split and name, known):
            name, rows = "given", corpus.every
        if not rows.any():
            raise JaxcapError(
                f"{config.data} has no {name} sentences to score. Try another --split, or other --data."
            )
        warn_if_trained_on(name, corpus.keys[rows], known)
        if "data" not in given:
            self._warn_if_changed(corpus.digest)
        log.info(f"Scoring {rows.sum():,} {name} sentences on {devices}")
        scorer = PairScorer(corpus.pairs(rows), self._writer.language, config.decode, devices)
        return scorer.score(
            [(run._writer_for(config), devices.replicate(run._weights)) for run in runs], final=True
        )

    def _adjusted(self, given: Mapping[str, Any], allowed: Sequence[str], runs: Sequence[Run]) -> Config:
        config = super()._adjusted(given, (*allowed, "languages"), runs)
        if self.config.languages and str(config.languages).lower() not in map(str.lower, self._directions()):
            known = " and ".join(self._directions())
            raise JaxcapError(f"--languages={config.languages}: {self.folder} translates only {known}.")
        return config

    def _directions(self) -> list[str]:
        return [str(self.config.languages)]


def open_run(folder: Path, config: Config) -> TranslationRun:
    weights = progress.best_weights(folder)
    translator = Translator.of(config, read_kept(folder, FILES))
    translator.check_fit(weights, SOURCE_SHAPE, folder)
    return TranslationRun(folder, config, translator, weights)


def read_corpus(config: Config) -> Corpus:
    place = local_data(config) if config.data else phrases_folder()
    columns = config.columns.source, config.columns.target
    return Corpus(find_parts(place, config.direction, columns, config.encoding), config.split_seed)


def for_other_data(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Dotted. New `data` cancels the run's own flags, which described other files."""
    given = settings.dotted(overrides)
    return dict.fromkeys(("encoding", "columns.source", "columns.target") * ("data" in given)) | given


def translate_each(
    run: Run,
    sentences: Sequence[str],
    overrides: Mapping[str, Any],
    ensemble: Partners = (),
    *,
    with_attention: bool,
) -> Iterator[Prediction]:
    """Predictions as they are made, on this host's devices."""
    runs = run._with(ensemble)
    config = run._adjusted(settings.dotted(overrides), DECODING_FLAGS, runs)
    members = [(each._writer_for(config), each._local_weights) for each in runs]
    lines, devices = range(1, len(sentences) + 1), Devices(jax.local_devices())
    translations = translate(
        members, sentences, config.decode, devices, lines=lines, with_attention=with_attention
    )
    for sentence, (source_tokens, (best, *others)) in zip(sentences, translations, strict=True):
        yield Prediction(
            input=sentence,
            output=best.text,
            score=best.score,
            alternatives=tuple((other.text, other.score) for other in others),
            tokens=tuple(best.tokens),
            source_tokens=tuple(source_tokens),
            attention=None if best.attention is None else best.attention[:, : len(source_tokens)],
        )


def _is_scored_whole(corpus: Corpus, split: str | None, known: Keys) -> bool:
    is_meant = not corpus.has_own_splits and split in (None, corpus.parts[0].split)
    return is_meant and is_mostly_new(corpus.keys[corpus.every], known)
