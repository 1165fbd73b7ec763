"""A trained classifier."""

import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxcap import settings
from jaxcap.config import DATA_FLAGS, DECODING_FLAGS, Config
from jaxcap.data.documents.lanes import Lanes, by_sentence
from jaxcap.data.documents.layouts import divided
from jaxcap.data.documents.sentences import Sentences, split_text
from jaxcap.errors import JaxcapError
from jaxcap.metrics.classification import ClassScores
from jaxcap.report.shading import Sentence
from jaxcap.tasks.classification import dataset
from jaxcap.tasks.classification.classifier import FILES, Classifier, Member, read
from jaxcap.tasks.classification.inputs import Input, inputs_at
from jaxcap.tasks.classification.scoring import DocumentScorer
from jaxcap.tasks.other_data import read_other_data
from jaxcap.tasks.prediction import Prediction, Predictions
from jaxcap.tasks.run import Partners, Run, split_to_score
from jaxcap.tasks.run_folder import read_kept
from jaxcap.tasks.trained_on import is_mostly_new, keys_of, trained_on, warn_if_trained_on
from jaxcap.training import progress
from jaxcap.training.devices import Devices

log = logging.getLogger(__name__)

Text = str | os.PathLike[str]
_AT_ONCE = 4096


class ClassificationRun(Run):
    def predict(
        self, inputs: Text | Iterable[Text], *, ensemble: Partners = (), **overrides: Any
    ) -> Predictions:
        """A string is a document. A `Path` is a text file, a folder of them, or a table."""
        config, members = self._prepared(overrides, ensemble)
        gathered: list[Input] = []
        for each in inputs if isinstance(inputs, Iterable) and not isinstance(inputs, str) else [inputs]:
            if isinstance(each, str):
                gathered.append(Input(f"Text {len(gathered) + 1}", each))
            elif isinstance(each, os.PathLike):
                gathered += inputs_at(os.fspath(each), config, settings.dotted(overrides))
            else:
                raise JaxcapError(f"Cannot classify a {type(each).__name__}. Give texts, or a Path.")
        return Predictions(classify_each(members, gathered, with_attention=True))

    def evaluate(self, split: str | None = None, *, ensemble: Partners = (), **overrides: Any) -> ClassScores:
        """The result also has the attributes `confusion` and `f1`."""
        name, given, runs = split_to_score(split), settings.dotted(overrides), self._with(ensemble)
        config = self._adjusted(given, DECODING_FLAGS + DATA_FLAGS, runs)
        documents = (
            read_other_data(dataset.read_all, config, given) if "data" in given else dataset.read_all(config)
        )
        known, keys = trained_on(runs), keys_of((each.text for each in documents), config.split_seed)
        if "data" in given and not (split or documents[0].split) and is_mostly_new(keys, known):
            name = "given"
        else:
            splits = divided(documents, config.split_seed)
            if "data" not in given:
                self._warn_if_changed(dataset.digest_of(splits))
            documents = splits[name]
            keys = keys_of((each.text for each in documents), config.split_seed)
        if not documents:
            raise JaxcapError(
                f"{config.data} has no {name} documents to score. Try another --split, or other --data."
            )
        warn_if_trained_on(name, keys, known, "documents")
        devices = Devices()
        log.info(f"Scoring {len(documents):,} {name} documents on {devices}")
        members = [(run._writer_for(config), devices.replicate(run._weights)) for run in runs]
        return DocumentScorer(name, documents, members[0][0], devices).score(members)

    def _prepared(self, overrides: Mapping[str, Any], ensemble: Partners) -> tuple[Config, list[Member]]:
        """For predicting. `columns` and `encoding` describe the inputs, and so need no --data."""
        given, runs = settings.dotted(overrides), self._with(ensemble)
        of_inputs = {flag: given.pop(flag) for flag in ("columns.text", "encoding") if flag in given}
        config = settings.override(
            self._adjusted(given, DECODING_FLAGS, runs), {"encoding": None} | of_inputs
        )
        return config, [(run._writer_for(config), run._local_weights) for run in runs]


def open_run(folder: Path, config: Config) -> ClassificationRun:
    weights, classifier = progress.best_weights(folder), Classifier.of(config, read_kept(folder, FILES))
    classifier.check_fit(weights, (), folder)
    return ClassificationRun(folder, config, classifier, weights)


def classify_each(
    members: Sequence[Member], inputs: Iterable[Input], *, with_attention: bool
) -> Iterator[Prediction]:
    """Predictions as they are made, on this host's devices."""
    classifier, devices, remaining = members[0][0], Devices(jax.local_devices()), iter(inputs)
    while some := list(itertools.islice(remaining, _AT_ONCE)):
        names = [each.where if each.is_file else each.text for each in some]
        predictions: dict[int, Prediction] = {}
        documents: dict[int, Sentences] = {}
        for number, each in enumerate(some):
            try:
                documents[number] = _sentences(each, classifier.language)
            except JaxcapError as error:
                log.warning(str(error))
                predictions[number] = Prediction(input=names[number], error=str(error))
        numbers = list(documents)
        for rows, batch, reading in read(members, classifier.packed(documents.values()), devices):
            for place, number in enumerate(numbers[row] for row in rows):
                logs, sentences = reading.logits[place], documents[number] if with_attention else []
                weights = reading.sentence_attention[place, : len(sentences)]
                words = (
                    by_sentence(reading.word_attention[place], Lanes(*(leaf[place] for leaf in batch)))
                    if sentences
                    else []
                )
                predictions[number] = Prediction(
                    input=names[number],
                    output=classifier.classes[logs.argmax()],
                    score=float(logs.max()),
                    probabilities=dict(zip(classifier.classes, np.exp(logs).tolist(), strict=True)),
                    sentences=tuple(map(Sentence, map(tuple, sentences), weights.tolist(), words)),
                    attention=weights if with_attention else None,
                )
        yield from (predictions[number] for number in range(len(some)))


def _sentences(each: Input, language: str) -> Sentences:
    if each.error or not (sentences := split_text(each.text, language, each.where)):
        raise JaxcapError(each.error or f"{each.where} is empty.")
    return sentences
