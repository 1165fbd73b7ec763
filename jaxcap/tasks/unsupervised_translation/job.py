"""Training without pairs: the texts, their lexicon, the stage, and what the report shows."""

import logging
from typing import Any

import numpy as np

from jaxcap.data.monolingual.corpus import find_texts, parallel_sets
from jaxcap.files import digest_of
from jaxcap.nn.linear import Params
from jaxcap.report.page import Example, Exhibit, Table, spread
from jaxcap.tasks import word_vectors
from jaxcap.tasks.beginning import Beginning
from jaxcap.tasks.job import Job
from jaxcap.tasks.trained_on import write_start
from jaxcap.tasks.translation.job import exhibit
from jaxcap.tasks.translation.translator import SOURCE_SHAPE
from jaxcap.tasks.unsupervised_translation.batches import AlternatingBatches
from jaxcap.tasks.unsupervised_translation.lexicon import FILES, VECTOR_FLAGS, Lexicon, build_lexicon
from jaxcap.tasks.unsupervised_translation.run import (
    TwoWayRun,
    data_place,
    dictionary_scores,
    warn_of_overlap,
)
from jaxcap.tasks.unsupervised_translation.scoring import GREEDY, TwoWayScorer, round_trip
from jaxcap.tasks.unsupervised_translation.stage import build_stage
from jaxcap.tasks.unsupervised_translation.translator import Direction

log = logging.getLogger(__name__)

_POOR_AGREEMENT = 30
_SCALE = f"below {_POOR_AGREEMENT} the alignment has probably failed, and above 45 it is good"


def plan_job(beginning: Beginning) -> Job:
    config, devices, place = beginning.config, beginning.devices, data_place(beginning.config)
    texts = find_texts(place, list(map(str, config.direction)), config.encoding, config.split_seed)
    parallel = parallel_sets(place, config.direction, config.encoding) if place.is_dir() else {}
    contents = (
        [text.digest for text in texts],
        {name: [p[1:3] for p in own] for name, own in parallel.items()},
    )
    beginning.note({"data": digest_of(ascii(contents).encode())})
    beginning.note({flag: word_vectors.digest(config, flag) for flag in VECTOR_FLAGS})
    held_out = [text.held_out() for text in texts]
    sizes = [f"{text.is_trained_on.sum():,} {text.language} sentences" for text in texts]
    sizes += [f"{sum(map(len, held_out)):,} held out for the round trip"]
    sizes += [f"{len(pairs):,} {split} pairs" for split, pairs in parallel.items()]
    beginning.announce(", ".join(file.name for text in texts for file in text.files), ", ".join(sizes))

    files = beginning.kept_files(FILES, lambda: build_lexicon(texts, config))
    forward = Direction.reading(0, config, Lexicon(files))
    of_words = {"agreement": forward.lexicon.agreement} | dictionary_scores(config, forward)
    _log_alignment(forward, of_words)
    batches = AlternatingBatches(texts, forward.lexicon, config, devices)
    weights = beginning.first_weights(forward, SOURCE_SHAPE)
    keys = np.concatenate([text.keys[text.is_trained_on] for text in texts])
    trained_on = write_start(beginning, dict(zip(FILES, files, strict=True)), keys)
    for split, pairs in parallel.items():
        warn_of_overlap(split, pairs, trained_on, config.split_seed)

    scorers = {
        split: TwoWayScorer(pairs, forward, config.decode, devices) for split, pairs in parallel.items()
    }
    watched = TwoWayScorer(parallel["val"], forward, GREEDY, devices) if "val" in parallel else None

    def validate(weights: Params) -> dict[str, float]:
        reported = watched.score([(forward, weights)], final=False) if watched else {}
        return {"round_trip": round_trip(forward, weights, held_out, devices)} | reported

    def score(weights: Params) -> dict[str, dict[str, Any]]:
        results = {name: own.score([(forward, weights)], final=True) for name, own in scorers.items()}
        val = results.pop("val", {}) | {"round_trip": round_trip(forward, weights, held_out, devices)}
        return {"val": val | of_words} | results

    return Job(
        stages=[build_stage(config, forward, batches, validate)],
        first_weights=weights,
        run_with=lambda weights: TwoWayRun(beginning.folder.path, config, forward, weights),
        score=score,
        exhibit=lambda run: _exhibit(run, forward, scorers, held_out),
    )


def _log_alignment(forward: Direction, scores: dict[str, float]) -> None:
    log.info(f"From the induced dictionary: {', '.join(map(' → '.join, forward.lexicon.sample(0)))}")
    log.info(f"Alignment: {', '.join(f'{name} {score:.4g}' for name, score in scores.items())} ({_SCALE})")
    if scores["agreement"] < _POOR_AGREEMENT:
        log.warning(
            "The languages' words align poorly, and back-translation is unlikely to mend that. "
            "Give more text, on the same subjects in both languages, or --word_vectors."
        )


def _exhibit(
    run: TwoWayRun, forward: Direction, scorers: dict[str, TwoWayScorer], held_out: list[list[str]]
) -> Exhibit:
    shown = Exhibit()
    for side, direction in enumerate((forward, forward.reverse)):
        if scorers:
            split, scorer = list(scorers.items())[-1]
            own = exhibit(run, f"{split}, {direction.name}", scorer.scorers[side], languages=direction.name)
            shown.examples += own.examples[side::2]
            shown.bars += own.bars
        else:
            for each in run.predict(spread(held_out[side])[::2], languages=direction.name):
                shown.examples.append(Example(each.input, str(each.output), [], each.picture()))
    note = f"Agreement is {forward.lexicon.agreement:.1f}: {_SCALE}."
    words, translations = zip(*forward.lexicon.sample(0), strict=True)
    rows = [[forward.languages[0], *words], [forward.languages[1], *translations]]
    shown.tables.append(Table("From the induced dictionary", note, rows))
    return shown
