"""RNNsearch as a careful PyTorch user runs it.

The encoder is a packed `nn.GRU`, the keys are projected once, only the decoder's recurrence is in the Python
loop, and the vocabulary layer sees no padding.
"""

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from jaxcap.bench.workload import SMOOTHING, Sizes
from jaxcap.tokens import PAD, START

Memory = tuple[Tensor, ...]
"""These are the annotations, their keys, and where they are padding."""
State = tuple[Float[Tensor, "rows width"]]


class RNNsearch(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width, half = sizes.width, sizes.width // 2
        self.source_embedding = nn.Embedding(sizes.words, half)
        self.encoder = nn.GRU(half, half, batch_first=True, bidirectional=True)
        self.to_first_state = nn.Linear(half, width)
        self.to_keys = nn.Linear(width, half)
        self.to_query = nn.Linear(width, half, bias=False)
        self.scorer = nn.Linear(half, 1, bias=False)
        self.embedding = nn.Embedding(sizes.words, half)
        self.cell = nn.GRUCell(half + width, width)
        self.to_maxout = nn.Linear(2 * width + half, 2 * half)
        self.to_words = nn.Linear(half, sizes.words)
        self.drop = nn.Dropout(0.3)

    def start(self, sources: Int[Tensor, "sources positions"], copies: int) -> tuple[Memory, State]:
        words, lengths = self.drop(self.source_embedding(sources)), (sources != PAD).sum(1).cpu()
        packed, last = self.encoder(pack_padded_sequence(words, lengths, True, enforce_sorted=False))
        annotations = self.drop(pad_packed_sequence(packed, True)[0])
        parts = [annotations, self.to_keys(annotations), sources == PAD, self.to_first_state(last[1]).tanh()]
        *memory, hidden = [part.repeat_interleave(copies, 0) for part in parts] if copies > 1 else parts
        return tuple(memory), (hidden,)

    def step(
        self, memory: Memory, state: State, word: Float[Tensor, "rows embedding"]
    ) -> tuple[State, Tensor]:
        """Returns the next state, and what the readout sees."""
        (annotations, keys, is_padding), (hidden,) = memory, state
        scores = self.scorer((keys + self.to_query(hidden)[:, None]).tanh()).squeeze(-1)
        context = torch.bmm(scores.masked_fill(is_padding, -torch.inf).softmax(-1)[:, None], annotations)[
            :, 0
        ]
        hidden = self.cell(torch.cat([word, context], -1), hidden)
        return (hidden,), torch.cat([hidden, context, word], -1)

    def logits(self, seen: Float[Tensor, "tokens inputs"]) -> Float[Tensor, "tokens words"]:
        return self.to_words(self.drop(torch.maximum(*self.to_maxout(seen).chunk(2, -1))))

    def forward(
        self, memory: Memory, state: State, previous: Int[Tensor, " rows"]
    ) -> tuple[State, Float[Tensor, "rows words"]]:
        """Takes one step of a search, and returns the next state and log-probabilities."""
        state, seen = self.step(memory, state, self.embedding(previous))
        return state, self.logits(seen).log_softmax(-1, dtype=torch.float32)


def cross_entropy(
    model: RNNsearch,
    sources: Int[Tensor, "rows positions"],
    targets: Int[Tensor, "rows time"],
    smoothing: float = SMOOTHING,
) -> Float[Tensor, ""]:
    """Returns the mean loss. Each side is as long as its longest sentence."""
    (memory, state), outputs = model.start(sources, 1), []
    previous = nn.functional.pad(targets[:, :-1], (1, 0), value=START)
    for word in model.drop(model.embedding(previous)).unbind(1):
        state, seen = model.step(memory, state, word)
        outputs.append(seen)
    real = targets != PAD
    logits = model.logits(torch.stack(outputs, 1)[real])
    return nn.functional.cross_entropy(logits, targets[real], label_smoothing=smoothing)
