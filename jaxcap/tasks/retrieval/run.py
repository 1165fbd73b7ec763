"""A trained alignment model, which picks among candidates rather than writes."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from jaxcap import settings
from jaxcap.config import Config
from jaxcap.errors import JaxcapError
from jaxcap.models.alignment import matches
from jaxcap.tasks.captioning.dataset import Split
from jaxcap.tasks.captioning.inputs import Input, Source, gather_inputs
from jaxcap.tasks.captioning.run import CaptionRun
from jaxcap.tasks.captioning.trained import read_trained
from jaxcap.tasks.prediction import Prediction, Predictions
from jaxcap.tasks.retrieval.scoring import RetrievalScorer, check_size, encoded, score_table
from jaxcap.tasks.run import Partners
from jaxcap.tasks.writing.searching import Member
from jaxcap.tasks.writing.writer import standardised
from jaxcap.training.devices import Devices

log = logging.getLogger(__name__)


class RetrievalRun(CaptionRun):
    def predict(
        self,
        inputs: Source | Iterable[Source],
        *,
        sentences: Sequence[str] = (),
        by_sentence: bool = False,
        **overrides: Any,
    ) -> Predictions:
        """Each photograph's best of the `sentences` or, `by_sentence`, each sentence's best photograph.

        `decode={"n_best": 5}` gives the next ones too.
        """
        sentences = [sentences] if isinstance(sentences, str) else sentences
        return Predictions(rank_each(self, gather_inputs(inputs), sentences, by_sentence, overrides))

    def _illustrate(self, inputs: Sequence[Input], split: Split) -> Iterator[Prediction]:
        return rank_each(self, inputs, [text for image in split.images for text in image.captions], False, {})

    def _scorer_for(self, split: Split, config: Config, devices: Devices) -> Any:
        return RetrievalScorer(split, devices)

    def _with(self, partners: Partners) -> list[Self]:
        if partners:
            raise JaxcapError(f"--ensemble is for captioners, and {self.folder} is a retrieval run.")
        return [self]


def open_run(folder: Path, config: Config) -> RetrievalRun:
    return RetrievalRun(folder, config, read_trained(folder, config))


def rank_each(
    run: CaptionRun,
    inputs: Sequence[Input],
    sentences: Sequence[str],
    by_sentence: bool,
    overrides: Mapping[str, Any],
) -> Iterator[Prediction]:
    given = settings.dotted(overrides)
    if unused := sorted(given.keys() - {"decode.n_best", "precision"}):
        raise JaxcapError(f"--{unused[0]} does not apply to a retrieval run. Leave it out.")
    if not sentences:
        raise JaxcapError(
            "A retrieval run picks among sentences. Give them, one a line, with --sentences=FILE."
        )
    check_size(len(inputs), len(sentences))
    config: Config = run.config.replace(given)
    results = list(run._extractor(config.precision).extract([each.photograph for each in inputs]))
    features = run._extractor(config.precision).stacked(results, len(inputs))
    errors = {row: str(result) for row, result in enumerate(results) if isinstance(result, JaxcapError)}
    del results
    member = Member(run._writer_for(config), run._local_weights, features.__getitem__)
    table = score_table(member, len(inputs), sentences, Devices(jax.local_devices()))
    table[list(errors)] = -np.inf

    def prediction(query: int) -> Prediction:
        scores, names = (
            (table[:, query], [i.name for i in inputs]) if by_sentence else (table[query], sentences)
        )
        best, *others = np.argsort(-scores, kind="stable")[: config.decode.n_best]
        row, column = (best, query) if by_sentence else (query, best)
        ids = encoded(member.writer, sentences[column])
        return Prediction(
            input=sentences[query] if by_sentence else inputs[query].name,
            output=names[best],
            score=float(scores[best]),
            alternatives=tuple((names[i], float(scores[i])) for i in others if scores[i] > -np.inf),
            tokens=tuple(member.writer.vocabulary.pieces(ids)),
            attention=_alignment(member, row, ids).reshape(-1, *run._trained.encoder.feature_shape[:2]),
            _photograph=inputs[row].photograph if run._trained.encoder.module else None,
        )

    for row, each in enumerate(inputs):
        if row in errors:
            log.warning(errors[row])
            yield Prediction(input=each.name, error=errors[row])
        elif not by_sentence:
            yield prediction(row)
    if by_sentence and len(errors) < len(inputs):
        yield from map(prediction, range(len(sentences)))


def _alignment(member: Member, row: int, ids: list[int]) -> np.ndarray:
    """Each word's best cell, or all cells alike where the whole image suits it best."""
    writer, features = member.writer, member.sources_of(np.array([row]))
    model = writer.sized_model
    tokens = np.pad(np.array([ids], np.int32), ((0, 0), (0, 16 - len(ids) % 16)))
    best = np.array(_best_regions(model, member.weights, writer.scaling, features, tokens))[: len(ids)]
    real = ~np.isnan(features[0, :, 0])
    return np.vstack([np.where(real[:, None], np.diag(real), real / real.sum()), real / real.sum()])[best]


@jax.jit(static_argnums=0)
def _best_regions(model: Any, weights: Any, scaling: Any, features: Any, tokens: Any) -> Any:
    regions = model.apply({"params": weights}, standardised(features, scaling), method="regions")
    return matches(regions, model.apply({"params": weights}, tokens, method="words"))[0, :, 0].argmax(0)
