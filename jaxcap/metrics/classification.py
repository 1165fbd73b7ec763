"""Accuracy, macro F1 and the confusion matrix."""

import collections
from collections.abc import Sequence

_MOST_SHOWN = 30


class ClassScores(dict[str, float]):
    """`accuracy` and `macro_f1`, from 0 to 100. F1 is averaged over every true or predicted class."""

    def __init__(self, truths: Sequence[str], outputs: Sequence[str], classes: Sequence[str]) -> None:
        self.confusion = collections.Counter(zip(truths, outputs, strict=True))
        """How many documents have each pair of a true and a predicted label."""
        self._totals = collections.Counter([*truths, *outputs])
        labels = [label for label in dict.fromkeys([*classes, *sorted(set(truths))]) if self._totals[label]]
        self.f1 = {label: 200 * self.confusion[label, label] / self._totals[label] for label in labels}
        right = sum(self.confusion[label, label] for label in labels)
        super().__init__(accuracy=100 * right / len(truths), macro_f1=sum(self.f1.values()) / len(labels))

    def table(self) -> list[list[str]]:
        """The matrix with each class's F1. Of many classes, it shows the commonest."""
        common = dict(self._totals.most_common(_MOST_SHOWN))
        labels = [label for label in self.f1 if label in common]
        part = f" ({len(labels)} of {len(self.f1):,} classes)" * (len(labels) < len(self.f1))
        rows = [
            [truth, *(f"{self.confusion[truth, label]:,}" for label in labels), f"{self.f1[truth]:.1f}"]
            for truth in labels
        ]
        return [[f"True \\ predicted{part}", *labels, "F1"], *rows]
