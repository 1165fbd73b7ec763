"""BLEU, METEOR, ROUGE-L and CIDEr-D of captions, from pycocoevalcap's own scorers."""

import dataclasses
import logging
from collections.abc import Hashable, Mapping, Sequence

from jaxcap.errors import JaxcapError, name_some
from jaxcap.metrics.meteor import meteor_scores
from jaxcap.metrics.spice import spice_scores
from jaxcap.metrics.words import is_english, split_words

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Scores:
    """On a 0-100 scale, under the keys bleu1 to bleu4, rouge_l, cider and, if computed, meteor and spice."""

    overall: dict[str, float]
    per_image: dict[Hashable, dict[str, float]]


class CaptionScorer:
    """Scores captions against raw references, which it splits into words once."""

    def __init__(self, references: Mapping[Hashable, Sequence[str]], language: str = "en") -> None:
        self._language = language
        self._references = {image: list(map(self._tokenised, texts)) for image, texts in references.items()}

    def score(
        self, candidates: Mapping[Hashable, str], *, meteor: bool = False, spice: bool = False
    ) -> Scores:
        """Scores the images in `candidates`; CIDEr weighs n-grams by the references of those alone."""
        from pycocoevalcap.bleu.bleu import Bleu
        from pycocoevalcap.cider.cider import Cider
        from pycocoevalcap.rouge.rouge import Rouge

        references = self._references_of(list(candidates))
        results = {image: [self._tokenised(text)] for image, text in candidates.items()}
        if len(results) == 1:
            logger.warning("CIDEr is 0 for one image: it weighs words by how rare they are across images.")

        bleus = zip(*Bleu(4).compute_score(references, results, verbose=0), strict=True)
        measures = {f"bleu{order}": bleu for order, bleu in enumerate(bleus, start=1)}
        if meteor and not is_english(self._language):
            logger.info("METEOR is left out: it is computed for English only.")
        elif meteor:
            texts = [text for (text,) in results.values()]
            if computed := meteor_scores(texts, list(references.values())):
                measures["meteor"] = computed
        measures["rouge_l"] = Rouge().compute_score(references, results)
        measures["cider"] = Cider().compute_score(references, results)
        if spice:
            if not is_english(self._language):
                raise JaxcapError("--spice is for English only. Leave it out.")
            measures["spice"] = spice_scores(references, results)
        return Scores(
            overall={key: 100 * float(overall) for key, (overall, _) in measures.items()},
            per_image={
                image: {key: 100 * float(each[row]) for key, (_, each) in measures.items()}
                for row, image in enumerate(results)
            },
        )

    def _references_of(self, images: Sequence[Hashable]) -> dict[Hashable, list[str]]:
        if not images:
            raise JaxcapError("There are no captions to score.")
        if missing := [image for image in images if not self._references.get(image)]:
            raise JaxcapError(f"These images have a caption to score but no reference: {name_some(missing)}.")
        if not any(any(self._references[image]) for image in images):
            raise JaxcapError("The reference captions hold no words, so nothing can be scored against them.")
        return {image: self._references[image] for image in images}

    def _tokenised(self, text: str) -> str:
        return " ".join(split_words(text, self._language))
