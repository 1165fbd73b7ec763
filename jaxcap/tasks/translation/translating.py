"""From sentences to their translations, in order. Scoring and prediction both come through here."""

import collections
import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from jaxcap.config import LONGEST_SENTENCE, Decoding
from jaxcap.data.batching import Ragged
from jaxcap.errors import name_some
from jaxcap.nn.linear import Params
from jaxcap.tasks.translation.translator import Translator, sentence_encoder
from jaxcap.tasks.writing.searching import Member, Sentence, batch_size, write
from jaxcap.tokens import END, UNKNOWN
from jaxcap.training.devices import Devices

log = logging.getLogger(__name__)

_WINDOW = 4096
"""Sentences that are sorted by length together, and that the first result waits for."""
_SHORTEST_PADDING = 16


class Translation(NamedTuple):
    source_tokens: list[str]
    outputs: list[Sentence]
    """The best first."""


def translate(
    members: Sequence[tuple[Translator, Params]],
    sentences: Sequence[str],
    settings: Decoding,
    devices: Devices,
    *,
    lines: Sequence[int] | None,
    with_attention: bool = False,
) -> Iterator[Translation]:
    """An empty sentence gets an empty translation. With the sentences' `lines`, each cut is warned of."""
    vocabulary = members[0][0].source_vocabulary
    encode = sentence_encoder(vocabulary)
    for start in range(0, len(sentences), _WINDOW):
        sources, by_padding = Ragged(), collections.defaultdict(list)
        labels, too_long, unknown = [], [], []
        for row, ids in enumerate(map(encode, sentences[start : start + _WINDOW])):
            if len(ids) > LONGEST_SENTENCE:
                too_long.append(row)
                ids = [*ids[: LONGEST_SENTENCE - 1], END]
            if UNKNOWN in ids:
                unknown.append(row)
            sources.append(ids)
            labels.append(vocabulary.pieces(ids))
            if len(ids) > 1:
                by_padding[max(1 << (len(ids) - 1).bit_length(), _SHORTEST_PADDING)].append(row)

        outputs = [[Sentence("", 0.0, [], None, True)] * settings.n_best for _ in labels]
        for padding, rows in by_padding.items():
            rows.sort(key=sources.lengths.__getitem__)  # a batch runs until its longest search ends
            read = functools.partial(sources.padded, length=padding)
            # The limit follows from each sentence's own length, so its batch mates change nothing.
            longest = settings.max_length or min(2 * padding + _SHORTEST_PADDING, LONGEST_SENTENCE)
            written = write(
                [Member(translator, weights, read) for translator, weights in members],
                rows,
                dataclasses.replace(settings, max_length=longest),
                devices,
                size=batch_size(len(rows), settings, devices, padding // (2 * _SHORTEST_PADDING)),
                with_attention=with_attention,
                first_position=start,
            )
            for row, own in zip(rows, written, strict=True):
                outputs[row] = own

        unfinished = [row for row, (best, *_) in enumerate(outputs) if not best.has_ended]
        for rows, fault in (
            (too_long, f"are cut to {LONGEST_SENTENCE - 1} tokens; give each sentence its own line"),
            (unfinished, "have a translation that is cut, since it did not end within --decode.max_length"),
            (
                unknown,
                f"hold {'words' if vocabulary.kind == 'word' else 'characters'} that the run does not know",
            ),
        ):
            if rows and lines:
                log.warning(
                    f"Sentences that {fault}: line {name_some([lines[start + row] for row in rows])}."
                )
        yield from map(Translation, labels, outputs)
