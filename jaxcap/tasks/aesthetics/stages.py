"""A critique model's stages and their batches. Each trains one part, and holds the others frozen."""

import functools
import logging
import statistics
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxcap.config import Config, CrossEntropy
from jaxcap.data.batching import EMPTY, Ragged
from jaxcap.errors import JaxcapError
from jaxcap.nn.linear import Params
from jaxcap.objectives.critiques import aspect_loss, decode_aspects, score_loss
from jaxcap.objectives.cross_entropy import cross_entropy
from jaxcap.objectives.likelihood import Metrics
from jaxcap.tasks.aesthetics.assets import CAPTIONERS, FUSION, SCORER, CritiqueAssets
from jaxcap.tasks.images.batches import TrainingImages
from jaxcap.training.batches import Batch, Batches, Selection
from jaxcap.training.stage import Stage, Step

log = logging.getLogger(__name__)


def critique_stages(config: Config, assets: CritiqueAssets, data: TrainingImages) -> list[Stage]:
    objective = CrossEntropy(label_smoothing=assets.settings.label_smoothing)

    def loss(part: str, trained: Params, batch: Batch, step: Step) -> Metrics:
        params, source = step.extras["frozen"] | trained, step.shared.source(batch)
        if part == SCORER:
            predicted: Any = assets.scorer.apply({"params": params[SCORER]}, source, step.seeds)
            return score_loss(predicted, batch.targets)
        # A lone captioner and the fusion learn the sentences of all aspects.
        decoders = assets.captioner_count if part == CAPTIONERS else 1
        captioners = assets.bind(params[CAPTIONERS])
        targets = jnp.transpose(
            batch.targets.reshape(len(source), decoders, -1, batch.targets.shape[-1]), (1, 3, 0, 2)
        )
        if part == CAPTIONERS:
            return aspect_loss(objective, captioners, source, targets, step.seeds)
        states, _ = decode_aspects(captioners, source, assets.usual_length)
        return cross_entropy(
            objective, assets.fusion(params[FUSION]), states, targets[0], step.seeds, step.epoch
        )

    def prepare(part: str, params: Params) -> tuple[Params, Params]:
        return {part: params[part]}, {"frozen": {name: tree for name, tree in params.items() if name != part}}

    of_scorer = config.with_training(metric="spearman", epochs=assets.settings.scorer_epochs)
    # Between templates that say the same thing, CIDEr swings by more than it gains from a true sentence.
    by_truth = config.is_generated and assets.settings.choose_by_truth
    sentences = _sentence_batches(config, assets, data)
    plans = [
        (of_scorer, _score_batches(config, assets, data)),
        (config.with_training(metric="true") if by_truth else config, sentences),
        (config, sentences),
    ]
    return [
        Stage(
            part,
            *plan,
            functools.partial(loss, part),
            data.shared(),
            prepare=functools.partial(prepare, part),
            stacked_axes=int(part == CAPTIONERS),
        )
        for part, plan in zip(assets.parts, plans, strict=False)
    ]


def _score_batches(config: Config, assets: CritiqueAssets, data: TrainingImages) -> Batches:
    """Returns batches whose targets have a score from 0 to 1 for each aspect, or NaN."""
    given = [[image.scores.get(aspect, np.nan) for aspect in assets.aspects] for image in data.images]
    lowest, highest = assets.settings.lowest_score, assets.settings.highest_score
    scores = (np.array([*given, [np.nan] * len(assets.aspects)], np.float32) - lowest) / (highest - lowest)
    return Batches(
        np.ones(len(given), int),
        lambda chosen: Batch(data.sources(chosen.rows), scores[chosen.rows]),
        config,
        data.devices,
    )


def _sentence_batches(config: Config, assets: CritiqueAssets, data: TrainingImages) -> Batches:
    """Returns batches whose targets are `[images, aspects, sentences, time]`."""
    fits = data.sentences.lengths <= config.train.max_length
    if not fits.all():
        log.warning(
            f"Training leaves out {(~fits).sum():,} sentences with more tokens than "
            f"--train.max_length={config.train.max_length}."
        )
    grouped = [
        [
            [s for s, other in zip(numbers, image.aspects, strict=True) if other == aspect and fits[s]]
            for aspect in assets.aspects
        ]
        for image, numbers in zip(data.images, data.sentences_of, strict=True)
    ]
    if not (counts := [len(sentences) for image in grouped for sentences in image if sentences]):
        raise JaxcapError("No sentence is left to train on. Raise --train.max_length.")
    typical = statistics.median_high(counts)
    rows = [
        (number, [s for sentences in image for s in (sentences[start:] + [EMPTY] * typical)[:typical]])
        for number, image in enumerate(grouped)
        for start in range(0, max(map(len, image)), typical)
    ]
    images = np.array([number for number, _ in rows] + [EMPTY])
    sentences = Ragged((s for _, s in rows), fill=EMPTY)

    def load(chosen: Selection) -> Batch:
        numbers = sentences.padded(chosen.rows, len(assets.aspects) * typical).reshape(
            len(chosen.rows), -1, typical
        )
        return Batch(data.sources(images[chosen.rows]), data.targets(numbers, chosen.length))

    lengths = np.array([data.sentences.lengths[numbers].max() for _, numbers in rows])
    return Batches(lengths, load, config, data.devices, most_buckets=3)
