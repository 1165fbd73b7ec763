"""A vocabulary of whole words that reads text in any letter case, and writes it cased and detokenised."""

import functools
import unicodedata
from collections import Counter
from collections.abc import Iterable

import regex

from jaxcap.data.vocabulary import Vocabulary
from jaxcap.tokens import RESERVED, UNKNOWN

JOINER = "￭"
"""Stands on each side of a punctuation mark where the text had no space."""
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
_TOKEN = regex.compile(rf"([^\W{_UNSPACED}]+)|[^\s\0{JOINER}]")
_SPACING = regex.compile(rf"(?:{JOINER} ?| {JOINER})+")


@functools.lru_cache(200_000)
def _tokens(chunk: str) -> tuple[str, ...]:
    """Of text without spaces. Between two marks, the second carries the joiner."""
    found = list(_TOKEN.finditer(unicodedata.normalize("NFC", chunk)))
    has_word_after = [bool(each[1]) for each in found[1:]] + [False]
    return tuple(
        each[1] or JOINER * bool(place) + each[0] + JOINER * has_word_after[place]
        for place, each in enumerate(found)
    )


def tokenised(sentence: str) -> list[str]:
    return [token for chunk in sentence.split() for token in _tokens(chunk)]


def detokenised(tokens: Iterable[str]) -> str:
    return _SPACING.sub("", " ".join(tokens))


class WordForms(Vocabulary):
    """Each word is kept in its commonest spelling away from the start of a sentence."""

    def __init__(self, model: bytes) -> None:
        super().__init__(model)
        self.forms = [Vocabulary._label(self, token) for token in range(RESERVED, len(self))]
        self.words = [form.lower() for form in self.forms]
        self._by_word = {word: token for token, word in enumerate(self.words, RESERVED)}

    @classmethod
    def learn(cls, sentences: Iterable[str], min_count: int, size: int) -> "WordForms":
        inner: Counter[str] = Counter()
        first: Counter[str] = Counter()
        for tokens in map(tokenised, sentences):
            first.update(tokens[:1])
            inner.update(tokens[1:])
        spellings: dict[str, str] = {}
        counts: Counter[str] = Counter()
        for form in sorted(inner | first, key=lambda form: (-inner[form], -first[form], form)):
            counts[spellings.setdefault(form.lower(), form)] += inner[form] + first[form]
        return cls(Vocabulary.from_counts(counts, kind="word", min_count=min_count, size=size).to_bytes())

    def encode(self, sentence: str) -> list[int]:
        return [self._by_word.get(token.lower(), UNKNOWN) for token in tokenised(sentence)]

    def decode(self, ids: Iterable[int]) -> str:
        return self.sentence(map(super()._label, self.before_end(ids)))

    def sentence(self, forms: Iterable[str]) -> str:
        text = detokenised(forms)
        return text[:1].upper() + text[1:] if self.forms != self.words else text

    def _label(self, token: int) -> str:
        return super()._label(token).strip(JOINER)
