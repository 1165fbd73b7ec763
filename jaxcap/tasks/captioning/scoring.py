"""Scoring a split by decoding it. Validation, the final results and `evaluate` all come through here."""

import functools

from jaxcap.config import Decoding
from jaxcap.metrics.captions import CaptionScorer
from jaxcap.metrics.words import dangling_share, is_english, split_words
from jaxcap.nn.linear import Params
from jaxcap.tasks.captioning.captioner import Captioner
from jaxcap.tasks.captioning.dataset import Split
from jaxcap.training import hosts
from jaxcap.training.devices import Devices


class SplitScorer:
    def __init__(self, captioner: Captioner, split: Split, settings: Decoding, devices: Devices) -> None:
        self.captioner, self.split, self.settings, self.devices = captioner, split, settings, devices

    def validate(self, weights: Params) -> dict[str, float]:
        """The scores that need no Java, and the captions' mean length. `weights` is on the devices."""
        texts = self._texts(weights)
        length = sum(len(split_words(text, self.captioner.language)) for text in texts) / len(texts)
        return hosts.decide(lambda: self._score(texts, meteor=False)) | {"length": length}

    def results(self, weights: Params) -> dict[str, float]:
        texts = self._texts(weights)
        return hosts.decide(lambda: self._score(texts, meteor=True))

    def _texts(self, weights: Params) -> list[str]:
        captions = self.captioner.caption(
            weights, self.split.features, len(self.split), self.settings, self.devices
        )
        return [best.text for best, *_ in captions]

    def _score(self, texts: list[str], *, meteor: bool) -> dict[str, float]:
        scores = self._official.score(dict(enumerate(texts)), meteor=meteor).overall
        return scores | ({"dangling": dangling_share(texts)} if is_english(self.captioner.language) else {})

    @functools.cached_property
    def _official(self) -> CaptionScorer:
        references = [image.captions for image in self.split.images]
        return CaptionScorer(dict(enumerate(references)), self.captioner.language)
