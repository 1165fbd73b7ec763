"""Training a classifier: the documents, their vocabulary and vectors, and what the report shows."""

import collections
import itertools
import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from jaxcap.config import Config
from jaxcap.data.batching import Ragged
from jaxcap.data.documents.lanes import PackedDocuments
from jaxcap.data.documents.layouts import divided
from jaxcap.data.documents.records import Document, classes_of, label_key
from jaxcap.data.documents.sentences import normalised
from jaxcap.data.documents.word2vec import trained_vectors
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.errors import JaxcapError, name_some
from jaxcap.metrics.classification import ClassScores
from jaxcap.nn.linear import Params
from jaxcap.report.page import Example, Exhibit, Table, spread
from jaxcap.tasks import word_vectors
from jaxcap.tasks.beginning import Beginning
from jaxcap.tasks.classification import dataset
from jaxcap.tasks.classification.classifier import FILES, Classifier
from jaxcap.tasks.classification.run import ClassificationRun
from jaxcap.tasks.classification.scoring import DocumentScorer
from jaxcap.tasks.classification.stage import DocumentBatches, build_stage
from jaxcap.tasks.job import Job
from jaxcap.tasks.trained_on import keys_of, warn_if_trained_on, write_start
from jaxcap.training import hosts

log = logging.getLogger(__name__)

_FEW_WORDS = 100_000


def plan_job(beginning: Beginning) -> Job:
    config, devices = beginning.config, beginning.devices
    splits = divided(dataset.read_all(config), config.split_seed)
    beginning.note({"data": dataset.digest_of(splits), "word_vectors": word_vectors.digest(config)})
    sizes = ", ".join(f"{len(documents):,} {split}" for split, documents in splits.items())
    beginning.announce("labelled texts", f"{sizes} documents")
    training = splits.pop("train")
    if not training:
        raise JaxcapError(f"{config.data} leaves no document to train on. Give the training set too.")

    files = beginning.kept_files(FILES, lambda: _build_files(training, config))
    classifier = Classifier.of(config, files)
    log.info(f"Classes: {name_some(classifier.classes, 12)}")
    classes = _numbered(training, classifier.classes)
    scorers = {split: DocumentScorer(split, own, classifier, devices) for split, own in splits.items() if own}
    running_text = Ragged(below=len(classifier.vocabulary))
    packed = PackedDocuments(_cut(training, classifier, config, running_text), len(classifier.vocabulary))
    weights = beginning.first_weights(classifier, ())
    if not (beginning.parent or beginning.saved):
        weights = hosts.decide(lambda: _with_vectors(weights, classifier.vocabulary, running_text, config))
    keys = keys_of((each.text for each in training), config.split_seed)
    known = write_start(beginning, dict(zip(FILES, files, strict=True)), keys)
    for split, own in splits.items():
        warn_if_trained_on(split, keys_of((each.text for each in own), config.split_seed), known, "documents")

    results: dict[str, Any] = {}

    def validate(weights: Params) -> dict[str, float]:
        return scorers["val"].score([(classifier, weights)])

    def score(weights: Params) -> dict[str, dict[str, Any]]:
        results.update({split: scorer.score([(classifier, weights)]) for split, scorer in scorers.items()})
        return results

    batches = DocumentBatches(packed, classes, config, devices)
    return Job(
        stages=[build_stage(config, classifier, batches, validate if "val" in scorers else None)],
        first_weights=weights,
        run_with=lambda weights: ClassificationRun(beginning.folder.path, config, classifier, weights),
        score=score,
        exhibit=lambda run: _exhibit(run, scorers, results),
    )


def _build_files(documents: Sequence[Document], config: Config) -> list[bytes]:
    classes = classes_of(documents)
    counts: collections.Counter[str] = collections.Counter()
    for sentences in dataset.sentences_of(documents, config.language):
        counts.update(map(normalised, itertools.chain.from_iterable(sentences)))
    min_count = config.vocabulary.min_count or (1 if counts.total() < _FEW_WORDS else 5)
    vocabulary = Vocabulary.from_counts(
        counts, kind="word", min_count=min_count, size=config.vocabulary.size or 30_000
    )
    return [vocabulary.to_bytes(), json.dumps(classes).encode()]


def _numbered(documents: Sequence[Document], classes: Sequence[str]) -> list[int]:
    numbers = {label_key(label): number for number, label in enumerate(classes)}
    if new := sorted({each.label for each in documents if label_key(each.label) not in numbers}):
        raise JaxcapError(
            f"The --init_from run has no class {name_some(new)}. Train a new run for other classes."
        )
    return [numbers[label_key(each.label)] for each in documents]


def _cut(
    documents: Sequence[Document], classifier: Classifier, config: Config, running_text: Ragged
) -> Iterator[list[list[int]]]:
    """Each document's first sentences, up to the length limit. All its words go to `running_text`."""
    limit, long = config.train.max_length, []
    encoded = classifier.encoded(dataset.sentences_of(documents, config.language))
    for document, sentences in zip(documents, encoded, strict=True):
        running_text.append(list(itertools.chain.from_iterable(sentences)))
        fitting = sum(total <= limit for total in itertools.accumulate(map(len, sentences)))
        if fitting < len(sentences):
            long.append(document.where)
        yield sentences[:fitting] or [words[:limit] for words in sentences[:1]]
    if long:
        log.warning(
            f"Training reads only the first --train.max_length={limit} words of {len(long):,} documents: "
            f"{name_some(long, 3)}."
        )


def _with_vectors(weights: Params, vocabulary: Vocabulary, running_text: Ragged, config: Config) -> Params:
    if config.word_vectors:
        return word_vectors.with_word_vectors(weights, vocabulary, config.word_vectors)
    vectors = trained_vectors(running_text, len(vocabulary), config.model.embedding_width)
    return word_vectors.with_rows(
        weights, len(vocabulary), {token: row for token, row in enumerate(vectors) if row.any()}
    )


def _exhibit(
    run: ClassificationRun, scorers: dict[str, DocumentScorer], results: dict[str, ClassScores]
) -> Exhibit:
    if not scorers:
        return Exhibit()
    split, scorer = list(scorers.items())[-1]
    shown = spread(scorer.documents)
    examples = [
        Example(document.where, own.headline, [f"Labelled {document.label}"], None, own.sentences)
        for document, own in zip(shown, run.predict([each.text for each in shown]), strict=True)
    ]
    note = "A row for each true class, and a column for each predicted one."
    return Exhibit(examples, tables=[Table(f"Confusion matrix, on {split}", note, results[split].table())])
