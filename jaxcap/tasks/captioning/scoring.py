"""Scoring a split by decoding it. Validation, the final results and `evaluate` all come through here."""

import functools
from collections.abc import Sequence

from jaxcap.config import Decoding
from jaxcap.metrics.captions import CaptionScorer
from jaxcap.metrics.words import dangling_share, is_english, split_words
from jaxcap.tasks.captioning.dataset import Split
from jaxcap.tasks.writing.searching import Member, write
from jaxcap.training import hosts
from jaxcap.training.devices import Devices


class SplitScorer:
    def __init__(self, split: Split, language: str, settings: Decoding, devices: Devices) -> None:
        self.split, self.language, self.settings, self.devices = split, language, settings, devices

    def validate(self, members: Sequence[Member]) -> dict[str, float]:
        """The scores that need no Java, and the captions' mean length."""
        texts = self._texts(members)
        length = sum(len(split_words(text, self.language)) for text in texts) / len(texts)
        return hosts.decide(lambda: self._score(texts)) | {"length": length}

    def results(self, members: Sequence[Member], *, spice: bool = False) -> dict[str, float]:
        texts = self._texts(members)
        return hosts.decide(lambda: self._score(texts, meteor=True, spice=spice))

    def _texts(self, members: Sequence[Member]) -> list[str]:
        return [best.text for best, *_ in write(members, range(len(self.split)), self.settings, self.devices)]

    def _score(self, texts: list[str], **slow: bool) -> dict[str, float]:
        scores = self._official.score(dict(enumerate(texts)), **slow).overall
        return scores | ({"dangling": dangling_share(texts)} if is_english(self.language) else {})

    @functools.cached_property
    def _official(self) -> CaptionScorer:
        references = [image.captions for image in self.split.images]
        return CaptionScorer(dict(enumerate(references)), self.language)
