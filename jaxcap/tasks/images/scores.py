"""Captions as scored examples, for the tasks that describe images."""

from collections.abc import Mapping, Sequence

from jaxcap.config import Config
from jaxcap.data.captions.records import CaptionedImage
from jaxcap.metrics.captions import CaptionScorer, Scores
from jaxcap.metrics.corpus import ScoredExample


def scored_image(
    image: CaptionedImage, output: str, scores: dict[str, float], counts: Mapping[str, Sequence[float]]
) -> ScoredExample:
    """Returns an image's result, with the group and the picture that tie it to other images."""
    return ScoredExample(
        image.name,
        output,
        list(image.captions),
        scores,
        dict(counts),
        image.digest,
        image.group,
        picture=image.picture,
    )


def scored_images(
    images: Sequence[CaptionedImage], texts: Sequence[str], scores: Scores
) -> list[ScoredExample]:
    """Joins images, their captions and the scores of those, which are keyed by place."""
    return [
        scored_image(image, text, scores.per_image[place], scores.counts[place])
        for place, (image, text) in enumerate(zip(images, texts, strict=True))
    ]


def with_one_caption(config: Config, scored: Sequence[ScoredExample], caption: str) -> list[ScoredExample]:
    """Returns the examples as they score if each has this caption.

    METEOR would take another start of Java.
    """
    scorer = CaptionScorer(
        {place: e.references for place, e in enumerate(scored)}, config.language, config.metrics
    )
    scores = scorer.score(dict.fromkeys(range(len(scored)), caption))
    return [
        example._replace(output=caption, scores=scores.per_image[place], counts=scores.counts[place])
        for place, example in enumerate(scored)
    ]
