"""Scoring a classifier on labelled documents."""

import logging
from collections.abc import Sequence

import numpy as np

from jaxcap.data.documents.records import Document, label_key
from jaxcap.errors import JaxcapError, name_some
from jaxcap.metrics.classification import ClassScores
from jaxcap.tasks.classification.classifier import Classifier, Member, read
from jaxcap.tasks.classification.dataset import sentences_of
from jaxcap.training.devices import Devices

log = logging.getLogger(__name__)


class DocumentScorer:
    """Every document is read whole."""

    def __init__(
        self, name: str, documents: Sequence[Document], classifier: Classifier, devices: Devices
    ) -> None:
        self.documents, self.classes, self.devices = documents, classifier.classes, devices
        spellings = {label_key(label): label for label in self.classes}
        self.truths = [spellings.setdefault(label_key(each.label), each.label) for each in documents]
        new = list(spellings.values())[len(self.classes) :]
        if unseen := len(documents) - sum(map(set(self.classes).__contains__, self.truths)):
            labels = f"{name_some([repr(label[:30]) for label in new])}"
            if unseen == len(documents) > 10:
                raise JaxcapError(
                    f"The {name} labels, {labels}, are none of the run's classes: "
                    f"{name_some(self.classes)}.\n"
                    "Write them alike, or check --columns.label."
                )
            log.warning(
                f"{unseen:,} {name} documents count as wrong, since training never saw their class: {labels}."
            )
        self._packed = classifier.packed(sentences_of(documents, classifier.language))

    def score(self, members: Sequence[Member]) -> ClassScores:
        chosen = np.zeros(len(self.documents), int)
        for rows, _, reading in read(members, self._packed, self.devices):
            chosen[rows] = reading.logits[: len(rows)].argmax(1)
        return ClassScores(self.truths, [self.classes[number] for number in chosen], self.classes)
