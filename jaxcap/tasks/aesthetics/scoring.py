"""Scoring a critic on a split: its critiques, and each aspect's scores and sentences."""

import functools
import random
import statistics
from collections.abc import Callable, Sequence
from typing import Any

from jaxcap.data.critiques.faults import is_true
from jaxcap.metrics.captions import CaptionScorer
from jaxcap.metrics.critiques import diversity, spearman
from jaxcap.tasks.aesthetics.critic import CAPTIONERS, SCORER, Critic
from jaxcap.tasks.aesthetics.criticising import Criticiser, Verdict
from jaxcap.tasks.captioning.dataset import Split
from jaxcap.tasks.writing.searching import Member
from jaxcap.training import hosts

_SHUFFLES = 20


class CritiqueScorer:
    def __init__(
        self, split: Split, critic: Critic, criticiser: Callable[[str], Criticiser], is_generated: bool
    ) -> None:
        """`criticiser` takes the last part to run. In generated data, it is known what is true."""
        self.split, self.critic, self._criticiser, self._is_generated = (
            split,
            critic,
            criticiser,
            is_generated,
        )
        self._images: Sequence[Any] = split.images

    def validate(self, part: str, member: Member) -> dict[str, float]:
        """Of that part alone. The aspects' captioners are judged by the mean of their scores."""
        verdicts = list(self._criticiser(part)(member, len(self.split)))

        def score() -> dict[str, float]:
            if part == SCORER:
                return {"spearman": 0.0} | self._of_scores(verdicts)
            if part == CAPTIONERS and (each := list(self._of_sentences(verdicts).values())):
                return {key: statistics.fmean(own[key] for own in each) for key in each[0]}
            return self._of_critiques(verdicts)

        return hosts.decide(score)

    def results(self, members: Sequence[Member], *, spice: bool = False) -> dict[str, float]:
        verdicts = list(self._criticiser(self.critic.parts[-1])(members[0], len(self.split)))

        def score() -> dict[str, float]:
            scores = self._of_critiques(verdicts, meteor=True, spice=spice) | self._of_scores(verdicts)
            by_aspect = self._of_sentences(verdicts).items()
            return scores | {
                f"{aspect}/{key}": value for aspect, own in by_aspect for key, value in own.items()
            }

        return hosts.decide(score)

    def _of_critiques(self, verdicts: Sequence[Verdict], **slow: bool) -> dict[str, float]:
        texts = [verdict.critiques[0].text for verdict in verdicts]
        scores = self._official(None).score(dict(enumerate(texts)), **slow).overall
        return (
            scores
            | diversity(texts, self.critic.language)
            | self._truth(texts, [i.captions for i in self._images])
        )

    def _of_scores(self, verdicts: Sequence[Verdict]) -> dict[str, float]:
        found: dict[str, float] = {}
        for number, aspect in enumerate(self.critic.aspects):
            rows = [row for row, image in enumerate(self._images) if aspect in image.scores]
            rho = spearman(
                [verdicts[row].scores[number] for row in rows],
                [self._images[row].scores[aspect] for row in rows],
            )
            found |= {} if rho is None else {f"{aspect}/spearman": rho}
        return {"spearman": statistics.fmean(found.values())} | found if found else {}

    def _of_sentences(self, verdicts: Sequence[Verdict]) -> dict[str, dict[str, float]]:
        """Each aspect's, over the images that have a comment on it."""
        found = {}
        for number, aspect in enumerate(self.critic.aspects if verdicts[0].sentences else ()):
            rows = [row for row, image in enumerate(self._images) if aspect in image.aspects]
            if texts := {row: verdicts[row].sentences[number] for row in rows}:
                truth = self._truth(list(texts.values()), [self._images[row].about(aspect) for row in rows])
                found[aspect] = self._official(aspect).score(dict(texts.items())).overall | truth
        return found

    def _truth(self, texts: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, float]:
        """The control gives each critique another image, as if the model had seen shuffled images."""
        if not self._is_generated:
            return {}
        draw = random.Random(0)
        shuffled = [own for _ in range(_SHUFFLES) for own in draw.sample(references, len(references))]
        return {
            "true": 100 * statistics.fmean(map(is_true, texts, references)),
            "true_shuffled": 100 * statistics.fmean(map(is_true, [*texts] * _SHUFFLES, shuffled)),
        }

    @functools.cache  # noqa: B019 (a scorer lasts as long as its run)
    def _official(self, aspect: str | None) -> CaptionScorer:
        references = [image.about(aspect) if aspect else image.captions for image in self._images]
        return CaptionScorer(dict(enumerate(references)), self.critic.language)
