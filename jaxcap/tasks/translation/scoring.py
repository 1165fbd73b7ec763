"""Scoring pairs by translating them. Validation, the final results and `evaluate` all come through here."""

from collections.abc import Iterable, Sequence
from typing import Any

from jaxcap.config import Decoding
from jaxcap.data.parallel.lines import Pair
from jaxcap.metrics.translation import TranslationScorer
from jaxcap.nn.linear import Params
from jaxcap.tasks.translation.translating import translate
from jaxcap.tasks.translation.translator import Translator
from jaxcap.training import hosts
from jaxcap.training.devices import Devices


class PairScorer:
    def __init__(self, pairs: Iterable[Pair], language: str, settings: Decoding, devices: Devices) -> None:
        self.pairs, self.settings, self.devices = list(pairs), settings, devices
        self.official = TranslationScorer([pair.target for pair in self.pairs], language)
        self.outputs: list[str] = []
        """Those that were last scored."""

    def score(self, members: Sequence[tuple[Translator, Params]], *, final: bool) -> dict[str, Any]:
        """Final scores have signatures. Validation's have the translations' mean number of words."""
        sources, lines = [pair.source for pair in self.pairs], [pair.line for pair in self.pairs]
        translations = translate(
            members, sources, self.settings, self.devices, lines=lines if final else None
        )
        self.outputs = [each.outputs[0].text for each in translations]
        scores = hosts.decide(lambda: self.official.score(self.outputs, signatures=final))
        return scores if final else scores | {"length": len(" ".join(self.outputs).split()) / len(sources)}
