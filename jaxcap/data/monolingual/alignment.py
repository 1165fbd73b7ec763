"""Word vectors that two languages share, and a dictionary, found without any known translation.

Words that mean the same have the same neighbours. So a few pairs, taken as columns, make the two languages'
co-occurrence counts comparable; the comparison gives more pairs; and so on. On a small corpus this succeeds
where rotating separately trained vectors fails.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from jaxtyping import Float, Int

from jaxcap.data.batching import Ragged
from jaxcap.data.cooccurrence import count_following

Vectors = Float[np.ndarray, "words width"]
Pairs = Int[np.ndarray, "pairs 2"]
Rows = Int[np.ndarray, " words"]
Columns = Int[np.ndarray, " words"]
"""This is the pair that each word is counted under, or -1."""

COMMON = 2000
"""These are the words of each language that are paired. Rarer ones have too few neighbours to tell."""
_TOPIC_REACH, _GRAMMAR_REACH = 10, 2
_GRAMMAR_WEIGHT = 0.5
_TOPIC_ROUNDS, _GRAMMAR_ROUNDS, _ROTATIONS = 20, 5, 10
_WHITENING = 0.25
"""Each direction is divided by its variance to this power, or a few would outweigh all the others."""
_FALSE_FRIENDS = 300
"""Words this common in either language, such as "die" and "hat", may look alike by chance."""
_JUDGED = 300
_RIVALS = 10
_BLOCK = 1024


class Language(NamedTuple):
    words: Sequence[str]
    """These are in lower case, the commonest first."""
    around: Any
    """These are sparse counts of the words within a wide reach, on either side. They show a word's topic."""
    after: Any
    """These count the words just after. They and their transpose show a word's part of speech."""

    @classmethod
    def counted(cls, words: Sequence[str], sentences: Ragged) -> "Language":
        wide, near = (count_following(sentences, len(words), n) for n in (_TOPIC_REACH, _GRAMMAR_REACH))
        return cls(words, wide + wide.T, near)

    def profiles(self, columns: Columns, rows: int, *, grammar: bool) -> Vectors:
        counted = np.flatnonzero(columns >= 0)
        shape = len(self.words), columns.max() + 1
        summing = scipy.sparse.csr_array(
            (np.ones(len(counted), np.float32), (counted, columns[counted])), shape
        )
        parts = [(1.0, self.around)]
        parts += [(_GRAMMAR_WEIGHT, self.after), (_GRAMMAR_WEIGHT, self.after.T.tocsr())] * grammar
        blocks = [weight * centred(np.sqrt((table[:rows] @ summing).toarray())) for weight, table in parts]
        return unit(np.concatenate(blocks, 1))


def unit(vectors: Vectors) -> Vectors:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)


def centred(vectors: Vectors) -> Vectors:
    vectors = unit(vectors)
    return unit(vectors - vectors.mean(0))


def nearest(sources: Vectors, targets: Vectors) -> Int[np.ndarray, " sources"]:
    """Finds each nearest target by CSLS (Conneau et al. 2018), which marks down crowded targets.

    A vector of zeros is nobody's translation, and its own is -1.
    """
    rivals = min(_RIVALS, len(sources))
    crowding = np.concatenate(
        [np.partition(block @ sources.T, -rivals)[:, -rivals:].mean(1) for block in _blocks(targets)]
    )
    crowding[~targets.any(1)] = np.inf
    rows = np.concatenate([(2 * block @ targets.T - crowding).argmax(1) for block in _blocks(sources)])
    return np.where(sources.any(1), rows, -1)


def translations(first: Vectors, second: Vectors) -> list[Rows]:
    """Returns, for each language, the row of each word's translation."""
    return [nearest(first, second), nearest(second, first)]


def mutual(forth: Rows, back: Rows) -> Pairs:
    rows = np.flatnonzero((forth >= 0) & (back[forth] == np.arange(len(forth))))
    return np.stack([rows, forth[rows]], 1)


def match_common_words(languages: Sequence[Language]) -> list[Rows]:
    """Returns the `translations` of the common words, from counts alone."""
    columns = _columns(_first_pairs(languages))
    # Word order differs between languages, so it only refines what the topics have found.
    for grammar in [False] * _TOPIC_ROUNDS + [True] * _GRAMMAR_ROUNDS:
        matches = translations(*_profiles(languages, columns, COMMON, grammar=grammar))
        columns = _columns(mutual(*matches), matches if grammar else None)
    return matches


def shared_vectors(languages: Sequence[Language], matches: Sequence[Rows], width: int) -> list[Vectors]:
    """Returns the words' profiles in principal components, each moved halfway to its translation's."""
    words = max(len(language.words) for language in languages)
    profiles = _profiles(languages, _columns(mutual(*matches), matches), words, grammar=True)
    variances, axes = np.linalg.eigh(sum(profile[:COMMON].T @ profile[:COMMON] for profile in profiles))
    basis = (axes / np.maximum(variances, 1e-4 * variances[-1]) ** _WHITENING)[:, ::-1][:, :width]
    vectors = [
        np.pad(centred(profile @ basis), ((0, 0), (0, width - basis.shape[1]))) for profile in profiles
    ]
    partners = translations(*vectors)
    for partner, common in zip(partners, matches, strict=True):
        partner[: len(common)] = common
    # A name or a loan word is too rare to match by counts, but its spelling gives it away.
    same = _identical_words(languages)
    same = same[same.min(1) >= _FALSE_FRIENDS]
    for side, partner in enumerate(partners):
        ours, theirs = same[:, side], same[:, 1 - side]
        is_open = ~np.isin(ours, mutual(*matches)[:, side])
        partner[ours[is_open]] = theirs[is_open]
    for _ in range(2):  # the second time, a word follows a translation that has itself moved
        vectors = [unit(vectors[side] + vectors[1 - side][partners[side]]) for side in (0, 1)]
    return vectors


def agreement(languages: Sequence[Language], pairs: Pairs) -> float:
    """Scores, from 0 to 100, whether words that go together have translations that do.

    It is the correlation of the two languages' pointwise mutual information, among the commonest pairs.
    """
    affinities = []
    for language, rows in zip(languages, pairs[:_JUDGED].T, strict=True):
        totals = language.around.sum(1)
        expected = np.outer(totals[rows], totals[rows]) / totals.sum()
        ratios = (language.around[rows][:, rows].toarray() + 1) / (expected + 1)
        affinities.append(np.log(ratios[np.triu_indices(len(rows), 1)]))
    return 100 * float(np.corrcoef(affinities)[0, 1]) if len(pairs) > 2 else 0.0


def rotated_together(vectors: Sequence[Vectors], pairs: Pairs) -> list[Vectors]:
    """Procrustes self-learning, from `pairs`. Vectors that already agree better than that are left alone."""
    first, second = map(unit, vectors)
    moved, fixed = (centred(table) * table.any(1, keepdims=True) for table in (first, second))
    for _ in range(_ROTATIONS):
        left, _, right = np.linalg.svd(moved[pairs[:, 0]].T @ fixed[pairs[:, 1]])
        moved = moved @ (left @ right)
        pairs = common_pairs([moved, fixed])
    return max([first, second], [moved, fixed], key=lambda both: len(common_pairs(both)))


def common_pairs(vectors: Sequence[Vectors]) -> Pairs:
    return mutual(*translations(*(table[:COMMON] for table in vectors)))


def _columns(pairs: Pairs, matches: Sequence[Rows] | None = None) -> list[Columns]:
    """Gives each pair a column. With `matches`, a word in no pair counts with its translation's."""
    columns = [np.full(COMMON, -1), np.full(COMMON, -1)]
    columns[0][pairs[:, 0]] = columns[1][pairs[:, 1]] = np.arange(len(pairs))
    return [columns[1 - side][matches[side]] for side in (0, 1)] if matches else columns


def _profiles(
    languages: Sequence[Language], columns: list[Columns], rows: int, *, grammar: bool
) -> list[Vectors]:
    return [
        language.profiles(counted, rows, grammar=grammar)
        for language, counted in zip(languages, columns, strict=True)
    ]


def _first_pairs(languages: Sequence[Language]) -> Pairs:
    """Pairs identical words. Two scripts share few, and there a word's sorted counts stand for it."""
    same = _identical_words(languages)
    same = same[same.max(1) < COMMON]
    rows = min(COMMON, *(len(language.words) for language in languages))
    if len(same) >= 0.025 * rows:
        return same
    counts = (centred(np.sqrt(language.around[:rows, :rows].toarray())) for language in languages)
    return common_pairs([centred(np.sort(table, 1)) for table in counts])


def _identical_words(languages: Sequence[Language]) -> Pairs:
    theirs = {word: row for row, word in enumerate(languages[1].words)}
    pairs = [(row, theirs[word]) for row, word in enumerate(languages[0].words) if word in theirs]
    return np.array(pairs, int).reshape(-1, 2)


def _blocks(vectors: Vectors) -> list[Vectors]:
    return np.split(vectors, range(_BLOCK, len(vectors), _BLOCK))
