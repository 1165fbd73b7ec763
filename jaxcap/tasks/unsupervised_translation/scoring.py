"""Scores in both directions: against references where there are any, and by the round trip."""

from collections.abc import Sequence
from typing import Any

from jaxcap.config import Decoding
from jaxcap.data.parallel.lines import Pair
from jaxcap.metrics.translation import TranslationScorer
from jaxcap.nn.linear import Params
from jaxcap.tasks.translation.scoring import PairScorer
from jaxcap.tasks.translation.translating import translate
from jaxcap.tasks.unsupervised_translation.translator import Direction
from jaxcap.training import hosts
from jaxcap.training.devices import Devices

GREEDY = Decoding(beam_size=1)


def round_trip(forward: Direction, weights: Params, texts: Sequence[list[str]], devices: Devices) -> float:
    """The BLEU of each language's sentences, translated greedily there and back: the mean of the two."""
    scores = []
    for outward, originals in zip((forward, forward.reverse), texts, strict=True):
        sentences = originals
        for direction in (outward, outward.reverse):
            translations = translate([(direction, weights)], sentences, GREEDY, devices, lines=None)
            sentences = [each.outputs[0].text for each in translations]
        scores.append(
            TranslationScorer(originals, outward.reverse.language).score(sentences)["bleu_lowercase"]
        )
    return sum(scores) / 2


class TwoWayScorer:
    """The keys of the second direction start with its name."""

    def __init__(self, pairs: Sequence[Pair], first: Direction, settings: Decoding, devices: Devices) -> None:
        turned = [pair._replace(source=pair.target, target=pair.source) for pair in pairs]
        self.scorers = [
            PairScorer(own, direction.language, settings, devices)
            for own, direction in ((pairs, first), (turned, first.reverse))
        ]

    def score(self, members: Sequence[tuple[Direction, Params]], *, final: bool) -> dict[str, Any]:
        """Final scores include those of translating word by word, with the first member's own vectors."""
        turned = [(direction.reverse, weights) for direction, weights in members]
        first, second = (
            scorer.score(own, final=final) | (_word_by_word(scorer, own[0][0]) if final else {})
            for scorer, own in zip(self.scorers, (members, turned), strict=True)
        )
        return first | {f"{turned[0][0].name}/{name}": score for name, score in second.items()}


def _word_by_word(scorer: PairScorer, direction: Direction) -> dict[str, float]:
    outputs = direction.lexicon.word_by_word([pair.source for pair in scorer.pairs], direction.side)
    scores = hosts.decide(lambda: scorer.official.score(outputs))
    return {f"word_by_word/{name}": score for name, score in scores.items()}
