"""Captions to words and back, in any language. Training and scoring split text in this one way."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence

from jaxcap.errors import JaxcapError
from jaxcap.metrics import ptb

DANGLING_WORDS: frozenset[str] = frozenset(
    {"a", "an", "the"}
    | {"and", "or", "but", "as", "while", "because"}
    | {"of", "with", "in", "on", "at", "to", "for", "from", "into", "onto", "towards", "toward", "during"}
)
"""English words that leave a caption unfinished, as in "a dog with a"."""

_BY_CHARACTER = ("zh", "ja")
_SHORT_CODES = {"eng": "en", "zho": "zh", "chi": "zh", "cmn": "zh", "yue": "zh", "jpn": "ja"}
_LANGUAGE_CODE = re.compile(r"[A-Za-z]{2,3}(?:[-_][A-Za-z0-9]{2,8})*")
# Thai, Lao, Burmese, Khmer, kana and Han.
_UNSPACED_RUN = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+")

# `re` has no class for combining marks, so these patterns read a text's shape (see `_shape`) instead.
_WORD_SHAPE = re.compile(r"a[am]*(?:-a[am]*)*")
_CHARACTER_SHAPE = re.compile(r"am*")
_UNKNOWN = "<unk>"

_OPENING = {"(", "[", "{", "$", "#"}
_CLOSING = {")", "]", "}", "%", "'s", "'m", "'d", "'re", "'ve", "'ll", "n't"}
_SECOND_HALVES = {("gon", "na"), ("wan", "na"), ("got", "ta")}
_BRACKET_OF = {name: bracket for bracket, name in ptb.BRACKETS.items()}


def is_english(language: str) -> bool:
    return _without_region(language) == "en"


def split_words(text: str, language: str) -> list[str]:
    """Lower-cased words without punctuation: COCO's for English, characters for Chinese and Japanese."""
    if is_english(language):  # NFC makes "é" one letter, however it was typed.
        return ptb.tokenize(unicodedata.normalize("NFC", text))
    pattern = _CHARACTER_SHAPE if _without_region(language) in _BY_CHARACTER else _WORD_SHAPE
    words = []
    # A model's unknown word stays one word, as it does in English.
    for part in unicodedata.normalize("NFC", text.lower()).replace("’", "'").split(_UNKNOWN):
        words += [part[slice(*match.span())] for match in pattern.finditer("".join(map(_shape, part)))]
        words.append(_UNKNOWN)
    return words[:-1]


def join_words(words: Sequence[str], language: str) -> str:
    """Readable text that `split_words` takes back to the same words, so it scores as they would."""
    if not is_english(language):
        return ("" if _without_region(language) in _BY_CHARACTER else " ").join(words)
    chunks: list[str] = []
    previous = ""
    for position, word in enumerate(words):
        spelling = _spelling(word, is_last=position == len(words) - 1)
        leans = previous in _OPENING or spelling in _CLOSING or (previous, spelling) in _SECOND_HALVES
        if chunks and leans and _can_touch(chunks[-1], spelling):
            chunks[-1] += spelling
        else:
            chunks.append(spelling)
        previous = spelling
    return " ".join(chunks)


def check_language(texts: Sequence[str], language: str, source: str) -> None:
    """Refuses a malformed code, and text whose every sentence would be taken for one word."""
    if not _LANGUAGE_CODE.fullmatch(language):
        raise JaxcapError(f"--language={language} is not a language code. Use one such as en, de or zh-CN.")
    if _without_region(language) not in _BY_CHARACTER and 4 * sum(map(_lacks_spaces, texts)) > len(texts):
        raise JaxcapError(
            f"The captions in {source} have no spaces between words, which --language={language} needs.\n"
            "Pass --language=zh or --language=ja to split them by character, or put spaces between the words."
        )


def dangling_share(captions: Iterable[str]) -> float:
    """The percentage of English captions that stop on one of `DANGLING_WORDS`."""
    dangles = [not DANGLING_WORDS.isdisjoint(ptb.tokenize(caption)[-1:]) for caption in captions]
    return 100 * sum(dangles) / max(len(dangles), 1)


def _without_region(language: str) -> str:
    code = language.lower().replace("_", "-").partition("-")[0]
    return _SHORT_CODES.get(code, code)


@functools.cache
def _shape(character: str) -> str:
    """Gives "a" for a letter or digit, "m" for a mark on one, "-" for what can join two, else a space."""
    if character.isalnum():
        return "a"
    if unicodedata.category(character)[0] == "M":
        return "m"
    return "-" if character in "-'\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}" else " "


def _spelling(word: str, is_last: bool) -> str:
    """Some words stay whole only in capitals ("AT&T") or before a comma ("dog.,"), and are written so."""
    if word.isalpha():
        return word
    plain = _BRACKET_OF.get(word) or word.replace("-lrb-", "(").replace("-rrb-", ")")
    after = [] if is_last else ["x"]
    spellings = (plain, word, plain.upper(), f"{plain},", f"{plain.upper()},")
    return next((s for s in spellings if ptb.tokenize(" ".join([s, *after])) == [word, *after]), word)


def _can_touch(left: str, right: str) -> bool:
    return ptb.tokenize(left + right) == ptb.tokenize(f"{left} {right}")


def _lacks_spaces(text: str) -> bool:
    """Whether the text is mostly in a script without spaces, and nobody has put them in."""
    runs = [len(run) for run in _UNSPACED_RUN.findall(text)]
    return 2 * sum(runs) > len(text.strip()) and (len(text.split()) == 1 or max(runs) >= 12)
