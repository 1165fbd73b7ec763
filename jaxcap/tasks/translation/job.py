"""Training a translator: the corpus, its vocabularies, the stages, and what the report shows."""

import logging
from typing import Any

from jaxcap.config import Config, Rewarded
from jaxcap.data.parallel.corpus import Corpus
from jaxcap.data.splits import SPLITS
from jaxcap.errors import JaxcapError
from jaxcap.nn.linear import Params
from jaxcap.objectives.rewards import parse_reward
from jaxcap.report.curves import Bars
from jaxcap.report.page import Example, Exhibit, spread
from jaxcap.tasks.beginning import Beginning
from jaxcap.tasks.job import Job
from jaxcap.tasks.trained_on import warn_if_trained_on, write_start
from jaxcap.tasks.translation.batches import TrainingPairs
from jaxcap.tasks.translation.run import TranslationRun, read_corpus
from jaxcap.tasks.translation.scoring import PairScorer
from jaxcap.tasks.translation.translator import FILES, SOURCE_SHAPE, Translator, composed
from jaxcap.tasks.writing.stages import build_stages
from jaxcap.tasks.writing.writer import build_vocabulary

log = logging.getLogger(__name__)

_VOCABULARY_SAMPLE = 500_000


def plan_job(beginning: Beginning) -> Job:
    config, devices = beginning.config, beginning.devices
    _check_reward(config)
    corpus = read_corpus(config)
    beginning.note({"data": corpus.digest})
    rows = {split: corpus.rows(split) for split in SPLITS}
    sizes = ", ".join(f"{own.sum():,} {split}" for split, own in rows.items())
    beginning.announce(", ".join(part.name for part in corpus.parts), f"{sizes} pairs")
    first = next(corpus.pairs(rows["train"]), None)
    if first is None:
        raise JaxcapError(
            f"{config.data} leaves no pair to train on. Add some, or give the training set too."
        )
    log.info(f"The first pair: {first.source[:80]!r} to {first.target[:80]!r}")

    vocabularies = beginning.kept_files(FILES, lambda: _build_vocabularies(corpus, config))
    translator = Translator.of(config, vocabularies)
    data = TrainingPairs(corpus.pairs(rows["train"]), translator, config.train.max_length, devices)
    weights = beginning.first_weights(translator, SOURCE_SHAPE)
    files = dict(zip(FILES, vocabularies, strict=True))
    trained_on = write_start(beginning, files, corpus.keys[rows.pop("train")])
    for split, own in rows.items():
        warn_if_trained_on(split, corpus.keys[own], trained_on)

    scorers = {
        split: PairScorer(corpus.pairs(own), translator.language, config.decode, devices)
        for split, own in rows.items()
        if own.any()
    }

    def validate(weights: Params) -> dict[str, float]:
        return scorers["val"].score([(translator, weights)], final=False)

    def score(weights: Params) -> dict[str, dict[str, Any]]:
        return {split: scorer.score([(translator, weights)], final=True) for split, scorer in scorers.items()}

    return Job(
        stages=build_stages(config, translator, data, validate if "val" in scorers else None),
        first_weights=weights,
        run_with=lambda weights: TranslationRun(beginning.folder.path, config, translator, weights),
        score=score,
        exhibit=lambda run: exhibit(run, *scorers.popitem()) if scorers else Exhibit(),
    )


def _check_reward(config: Config) -> None:
    terms = parse_reward(config.objective.reward) if isinstance(config.objective, Rewarded) else ()
    if any(term.name == "cider" and not term.file for term in terms):
        raise JaxcapError("--objective.reward: CIDEr is for captions. Use --objective.reward=bleu.")


def _build_vocabularies(corpus: Corpus, config: Config) -> list[bytes]:
    pairs = list(corpus.pairs(corpus.sample(corpus.rows("train"), _VOCABULARY_SAMPLE)))
    sides = ([composed(getattr(pair, side)) for pair in pairs] for side in ("source", "target"))
    return [build_vocabulary(sentences, config.vocabulary).to_bytes() for sentences in sides]


def exhibit(run: TranslationRun, split: str, scorer: PairScorer, **overrides: Any) -> Exhibit:
    shown = spread(scorer.pairs)
    examples = [
        Example(pair.source, str(own.output), [pair.target], None if own.attention is None else own.picture())
        for pair, own in zip(shown, run.predict([pair.source for pair in shown], **overrides), strict=True)
    ]
    groups = scorer.official.by_length(scorer.outputs, [len(pair.source.split()) for pair in scorer.pairs])
    bars = {
        f"{'–'.join(map(str, sorted({group.shortest, group.longest})))}\n({group.sentences:,})": group.bleu
        for group in groups
    }
    return Exhibit(examples, [Bars(f"BLEU by sentence length, on {split}", "source words (sentences)", bars)])
