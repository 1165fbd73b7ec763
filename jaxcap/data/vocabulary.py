"""Words or subwords and their ids, kept as a SentencePiece model."""

import functools
import io
import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore[attr-defined]

from jaxcap.errors import JaxcapError
from jaxcap.tokens import END, PAD, RESERVED, START, UNKNOWN

_WORD_START = "▁"
_LABELS = {PAD: "<pad>", UNKNOWN: "<unk>", START: "<start>", END: "<end>"}
# SentencePiece cuts its reserved names out of the training text. A word cannot hold a name with a space.
_RESERVED_PIECES = {token: f"{label} " for token, label in _LABELS.items()}
_REMEMBERED_WORDS = 500_000
_LONGEST_TRAINING_WORD = 1000
"""The subword trainer skips or aborts on very long words, so it is given those in parts."""


class Vocabulary:
    """Turns sentences, whose words are separated by spaces, into ids and back."""

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor()
        try:
            self._processor.load_from_serialized_proto(model)
        except RuntimeError as error:
            raise JaxcapError("The vocabulary file is damaged. Restore it, or train again.") from error
        proto = ModelProto.FromString(model)
        self.kind: Literal["word", "subword"] = (
            "word" if proto.trainer_spec.model_type == TrainerSpec.WORD else "subword"
        )
        self._pieces: list[str] = [entry.piece for entry in proto.pieces]
        self._ids = {piece: token for token, piece in enumerate(self._pieces) if token >= RESERVED}

    @classmethod
    def build(
        cls, sentences: Iterable[str], *, kind: Literal["word", "subword"], min_count: int, size: int
    ) -> "Vocabulary":
        """Learns a vocabulary that depends on the words' counts alone, and not on their order.

        Words: the `size` commonest of those seen `min_count` times, after the reserved ids.
        Subwords: byte-pair pieces that cover every character, with at most `size` ids in all.
        """
        counts = Counter(word for sentence in sentences for word in sentence.split() if "\0" not in word)
        return cls.from_counts(counts, kind=kind, min_count=min_count, size=size)

    @classmethod
    def from_counts(
        cls, counts: Counter[str], *, kind: Literal["word", "subword"], min_count: int, size: int
    ) -> "Vocabulary":
        if not counts:
            raise JaxcapError(
                "The training text holds no words, whatever --vocabulary.min_count is. Check --data."
            )
        if size < 1:
            raise JaxcapError(f"--vocabulary.size={size} leaves room for no word. Raise it.")
        return cls(_word_model(counts, min_count, size) if kind == "word" else _subword_model(counts, size))

    def extended(self, other: "Vocabulary") -> "Vocabulary":
        """With the other's further pieces after its own, so that every id keeps its meaning."""
        model = ModelProto.FromString(self._model)
        last = min(entry.score for entry in model.pieces)  # Subwords merge in the order of their scores.
        for rank, piece in enumerate((piece for piece in other._ids if piece not in self._ids), 1):
            model.pieces.add(piece=piece, score=last - rank)
        return Vocabulary(model.SerializeToString())

    def to_bytes(self) -> bytes:
        return self._model

    def __len__(self) -> int:
        return len(self._pieces)

    def encode(self, sentence: str) -> list[int]:
        """The ids, without START or END."""
        return [self._ids.get(piece, UNKNOWN) for piece in self._split(sentence)]

    def word_ids(self) -> dict[str, int]:
        """For a vocabulary of whole words."""
        return {piece[1:]: token for piece, token in self._ids.items()}

    def encoder(self) -> Callable[[str], list[int]]:
        """As `encode`, for a corpus: no piece spans a space, so the ids of recent words are remembered."""

        @functools.lru_cache(_REMEMBERED_WORDS)
        def encode_word(word: str) -> list[int]:
            return self.encode(word)

        return lambda sentence: list(itertools.chain.from_iterable(map(encode_word, sentence.split())))

    def encode_references(self, sentences: Sequence[str]) -> list[list[int]]:
        """Like `encode`, but each unknown word has its own id from `len(self)` up, which no model emits."""
        ids = dict(self._ids)
        return [[ids.setdefault(piece, RESERVED + len(ids)) for piece in self._split(s)] for s in sentences]

    def decode(self, ids: Iterable[int]) -> str:
        """The words before END, separated by spaces."""
        tokens = self.before_end(ids)
        if self.kind == "word":
            return " ".join(self.pieces(tokens))
        text = "".join(self._pieces[t] if RESERVED <= t < len(self) else _LABELS[UNKNOWN] for t in tokens)
        return " ".join(text.replace(_WORD_START, " ").split())

    @staticmethod
    def before_end(ids: Iterable[int]) -> list[int]:
        return [t for t in itertools.takewhile(lambda t: t != END, map(int, ids)) if t not in (PAD, START)]

    def pieces(self, ids: Iterable[int]) -> list[str]:
        """One label for each id. A subword that continues a word starts with a hyphen."""
        return [self._label(int(token)) for token in ids]

    def _label(self, token: int) -> str:
        if not RESERVED <= token < len(self):
            return _LABELS.get(token, _LABELS[UNKNOWN])
        piece = self._pieces[token]
        return (piece[1:] or "_") if piece.startswith(_WORD_START) else "-" * piece[0].isalnum() + piece

    def _split(self, sentence: str) -> list[str]:
        if self.kind == "word":  # SentencePiece would merge neighbouring unknown words into one.
            return [_WORD_START + word for word in sentence.split()]
        return self._processor.encode(" ".join(sentence.split()), out_type=str)


def _word_model(counts: Counter[str], min_count: int, size: int) -> bytes:
    """Writes the model directly, since SentencePiece's trainer has no minimum count."""
    frequent = [word for word, count in counts.items() if count >= min_count]
    if not frequent:
        raise JaxcapError(
            f"No word occurs {min_count} times in the training text. "
            f"Lower --vocabulary.min_count to {max(counts.values())} or less."
        )
    model = ModelProto(
        trainer_spec={"model_type": "WORD", **_reserved_settings()}, normalizer_spec={"name": "identity"}
    )
    for token in range(RESERVED):
        model.pieces.add(piece=_RESERVED_PIECES[token], type="UNKNOWN" if token == UNKNOWN else "CONTROL")
    for word in sorted(frequent, key=lambda word: (-counts[word], word))[:size]:
        model.pieces.add(piece=_WORD_START + word)
    return model.SerializeToString()


def _subword_model(counts: Counter[str], size: int) -> bytes:
    needed = RESERVED + len(set(_WORD_START).union(*counts))
    if size < needed:
        raise JaxcapError(
            f"--vocabulary.size={size} cannot hold the training text's characters. "
            f"Raise it to {needed} or more."
        )
    rows = (
        f"{word[start : start + _LONGEST_TRAINING_WORD]}\t{count}"
        for word, count in sorted(counts.items())
        for start in range(0, len(word), _LONGEST_TRAINING_WORD)
    )
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=rows,
        input_format="tsv",
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        hard_vocab_limit=False,
        character_coverage=1.0,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
        **_reserved_settings(),
    )
    return model.getvalue()


def _reserved_settings() -> dict[str, Any]:
    tokens = {"pad": PAD, "unk": UNKNOWN, "bos": START, "eos": END}
    ids = {f"{name}_id": token for name, token in tokens.items()}
    return ids | {f"{name}_piece": _RESERVED_PIECES[token] for name, token in tokens.items()}
