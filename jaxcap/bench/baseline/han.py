"""HAN as a careful PyTorch user runs it: at both levels a packed `nn.GRU`, and no work on padding."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_sequence, pad_packed_sequence

from jaxcap.tokens import UNKNOWN


class Documents(NamedTuple):
    words: PackedSequence
    """This holds every sentence of the batch."""
    sentences: PackedSequence
    """This holds each document's rows among those."""
    classes: Int[Tensor, " documents"]


def packed(documents: Sequence[Sequence[Sequence[int]]], classes: Sequence[int], device: str) -> Documents:
    words = [torch.tensor(sentence) for document in documents for sentence in document]
    rows = torch.arange(len(words)).split(list(map(len, documents)))
    lower, upper = (pack_sequence(list(level), enforce_sorted=False) for level in (words, rows))
    return Documents(lower.to(device), upper.to(device), torch.tensor(classes, device=device))  # type: ignore[arg-type]


class Level(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(inputs, width, bidirectional=True)
        self.to_keys = nn.Linear(2 * width, 2 * width)
        self.context = nn.Linear(2 * width, 1, bias=False)

    def forward(self, x: PackedSequence) -> Float[Tensor, "sequences 2*width"]:
        states = self.gru(x)[0]
        scores = states._replace(data=self.context(self.to_keys(states.data).tanh()))
        weights = pad_packed_sequence(scores, padding_value=-torch.inf)[0].softmax(0)
        return (weights * pad_packed_sequence(states)[0]).sum(0)


class HAN(nn.Module):
    def __init__(
        self, words: int, classes: int, embedding_width: int, width: int, dropout: float, word_dropout: float
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, embedding_width)
        self.words, self.sentences = Level(embedding_width, width), Level(2 * width, width)
        self.to_classes = nn.Linear(2 * width, classes)
        self.drop, self.word_dropout = nn.Dropout(dropout), word_dropout

    def forward(self, batch: Documents) -> Float[Tensor, ""]:
        """Returns the mean cross-entropy."""
        ids = batch.words.data
        ids = ids.masked_fill(torch.rand_like(ids, dtype=torch.float32) < self.word_dropout, UNKNOWN)
        vectors = self.words(batch.words._replace(data=self.drop(self.embedding(ids))))
        documents = self.sentences(batch.sentences._replace(data=self.drop(vectors[batch.sentences.data])))
        return nn.functional.cross_entropy(self.to_classes(self.drop(documents)), batch.classes)
