"""Translating texts of any length, in order. Scoring and prediction both come through here."""

import collections
import dataclasses
import functools
import itertools
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from jaxcap.assets import Assets, Member
from jaxcap.config import LONGEST_SENTENCE, Config
from jaxcap.data.batching import Ragged
from jaxcap.data.documents.sentences import sentences_in
from jaxcap.data.parallel import placeholders
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.generation.search import Sentence, compiled, generate, most_sources, search_batch
from jaxcap.languages import language_code
from jaxcap.tokens import END, UNKNOWN
from jaxcap.training.devices import Devices

_WINDOW = 4096
"""So many texts are sorted by length together."""
_SHORTEST_PADDING = 16
_MOST_DRAWN = 1024
"""A text with more tokens gets no attention, whose size would grow with the square of its length."""


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class TranslatorAssets(Assets):
    source_vocabulary: Vocabulary
    languages: tuple[str | None, str | None]

    @property
    def signature(self) -> list[object]:
        return [self.vocabulary.entries, self.source_vocabulary.entries]

    @property
    def sizes(self) -> dict[str, int]:
        return {
            "vocabulary_size": len(self.vocabulary),
            "source_vocabulary_size": len(self.source_vocabulary),
        }

    @functools.cached_property
    def placeholder_count(self) -> int:
        is_subword = self.vocabulary.kind == "subword"
        return placeholders.count_known(self.source_vocabulary, self.vocabulary) if is_subword else 0


class Translation(NamedTuple):
    source_tokens: list[str]
    outputs: list[Sentence]
    """The best comes first."""
    has_unknown: bool


def composed(text: str) -> str:
    """Returns the text with one spelling of each accent."""
    return unicodedata.normalize("NFC", text)


def sentence_encoder(vocabulary: Vocabulary) -> Callable[[str], list[int]]:
    """Returns the function from a sentence to its ids and END."""
    encode = vocabulary.encoder()
    return lambda sentence: [*encode(composed(sentence)), END]


def translate(
    config: Config,
    members: Sequence[Member],
    texts: Sequence[str],
    devices: Devices,
    *,
    attention: bool = False,
    first_position: int = 0,
) -> Iterator[Translation]:
    """Yields each text's translation. One that is too long for the model is translated in parts."""
    assets = members[0].assets
    encode = sentence_encoder(assets.source_vocabulary)
    code = language_code(assets.languages[0] or "") or "en"
    for start in range(0, len(texts), _WINDOW):
        masked = [
            placeholders.masked(text, assets.placeholder_count) for text in texts[start : start + _WINDOW]
        ]
        parts_of = [_parts(text, encode, code) for text, _ in masked]
        sources, by_padding = Ragged(itertools.chain.from_iterable(parts_of)), collections.defaultdict(list)
        for row in np.argsort(
            sources.lengths[:-1], kind="stable"
        ):  # a batch runs until its longest search ends
            if (length := int(sources.lengths[row])) > 1:
                by_padding[max(1 << (length - 1).bit_length(), _SHORTEST_PADDING)].append(row)
        outputs = [[Sentence("", 0.0, [], None, True)] * config.decode.n_best] * (len(sources.lengths) - 1)
        for padding, rows in by_padding.items():
            readers = [functools.partial(sources.padded, length=padding)] * len(members)
            generated = generate(
                _limited(config, padding), members, readers, rows, devices,
                attention=attention, first_position=first_position, weight=_weight(padding),
            )  # fmt: skip
            for row, sentences in zip(rows, generated, strict=True):
                outputs[row] = sentences
        first_position += len(outputs)
        remaining = iter(outputs)
        for parts, (_, spans) in zip(parts_of, masked, strict=True):
            restore = functools.partial(placeholders.restored, spans=spans)
            ids = list(itertools.chain.from_iterable(parts))
            joined = [
                _joined(sentences, parts)
                for sentences in zip(*itertools.islice(remaining, len(parts)), strict=False)
            ]
            joined = [s._replace(text=restore(s.text), tokens=list(map(restore, s.tokens))) for s in joined]
            yield Translation(
                list(map(restore, assets.source_vocabulary.pieces(ids))), joined, UNKNOWN in ids
            )


def warm_up(config: Config, members: Sequence[Member], attention: bool) -> list[Callable[[], object]]:
    """Returns a job that compiles the search, for each padded length and each size of batch."""
    devices, jobs = Devices.local(), []
    models = tuple(member.assets.model for member in members)
    shared = [(member.params, member.assets.scaling) for member in members]
    for padding in (1 << bits for bits in range(4, LONGEST_SENTENCE.bit_length())):
        settings = _limited(config, padding).decode
        function = compiled(search_batch, config.precision, devices, models, settings, attention)
        for size in devices.batch_sizes(most_sources(settings, devices, _weight(padding))):
            batch = [np.zeros((size, padding), np.int32)] * len(members), np.zeros(size, np.int32)
            jobs.append(functools.partial(devices.compile_for, function, shared, batch))
    return list(jobs)


def _limited(config: Config, padding: int) -> Config:
    """Sets the limit from a sentence's own length, so that its batch mates change nothing."""
    limit = config.decode.max_length or min(2 * padding + _SHORTEST_PADDING, LONGEST_SENTENCE)
    return config.replace({"decode.max_length": limit})


def _weight(padding: int) -> int:
    return padding // (2 * _SHORTEST_PADDING)


def _parts(text: str, encode: Callable[[str], list[int]], language: str) -> list[list[int]]:
    """Returns the text's ids or, if they are too many, its sentences', or else those of its two halves."""
    if len(ids := encode(text)) <= LONGEST_SENTENCE:
        return [ids]
    if len(pieces := [sentence for sentence in sentences_in(text, language) if sentence.strip()]) < 2:
        middle = text.rfind(" ", len(text) // 4, len(text) // 2 + 1)
        middle = middle if middle > 0 else len(text) // 2
        pieces = [text[:middle], text[middle:]]
    return [ids for piece in pieces for ids in _parts(piece, encode, language)]


def _joined(sentences: Sequence[Sentence], sources: Sequence[Sequence[int]]) -> Sentence:
    texts, scores, tokens, weights, have_ended = zip(*sentences, strict=True)
    attention = None
    if all(block is not None for block in weights) and sum(map(len, sources)) <= _MOST_DRAWN:
        from scipy.linalg import block_diag

        attention = block_diag(*(block[:, : len(ids)] for block, ids in zip(weights, sources, strict=True)))
    return Sentence(
        " ".join(filter(None, texts)), sum(scores), list(itertools.chain(*tokens)), attention, all(have_ended)
    )
