"""Beam search over a batch: as the usual toolkit has it, and in a form that can be a CUDA graph."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from jaxtyping import Float, Int, Shaped
from torch import Tensor

from jaxcap.bench.baseline.gpu import fused
from jaxcap.tokens import END, PAD, START, UNKNOWN


def beam_search(
    model: Any,
    sources: Shaped[Tensor, "sources ..."],
    beam_size: int,
    max_length: int,
    *,
    sort: bool = True,
) -> list[tuple[float, list[int]]]:
    """Returns each source's best score and sentence. The toolkit sorts all candidates at each step."""
    count = len(sources)
    memory, state = model.start(sources, beam_size)
    first_rows = beam_size * torch.arange(count, device=sources.device)[:, None]
    tokens = torch.full((count * beam_size, 1), START, device=sources.device)
    scores = torch.full((count, beam_size), -torch.inf, device=sources.device)
    scores[:, 0] = 0
    ended: list[list[tuple[float, list[int]]]] = [[] for _ in range(count)]
    for time in range(max_length):
        state, log_probabilities = model(memory, state, tokens[:, -1])
        log_probabilities[:, UNKNOWN] = -torch.inf
        if not time:
            log_probabilities[:, END] = -torch.inf
        totals = scores[..., None] + log_probabilities.view(count, beam_size, -1)
        totals = totals.flatten(1) if time else totals[:, 0]
        ranked, picks = totals.sort(descending=True) if sort else totals.topk(beam_size)
        scores, picks = ranked[:, :beam_size], picks[:, :beam_size]
        parents = (first_rows + picks // log_probabilities.shape[1]).flatten()
        words = picks % log_probabilities.shape[1]
        tokens = torch.cat([tokens[parents], words.view(-1, 1)], 1)
        state = tuple(part[parents] for part in state)
        for source, beam in (words == END).nonzero().tolist():
            ended[source].append(
                (scores[source, beam].item(), tokens[source * beam_size + beam, 1:].tolist())
            )
        scores = scores.masked_fill(words == END, -torch.inf)
    unfinished = zip(scores[:, 0].tolist(), tokens[::beam_size, 1:].tolist(), strict=True)
    return [max(found, default=last) for found, last in zip(ended, unfinished, strict=True)]


def static_beam_search(
    step: Callable[[Any, Int[Tensor, "sources beams"]], tuple[Sequence[Tensor], Tensor]],
    state: Sequence[Tensor],
    sources: Shaped[Tensor, "sources ..."],
    beam_size: int,
    max_length: int,
) -> tuple[Float[Tensor, " sources"], Int[Tensor, "sources time"]]:
    """Returns each source's best score and sentence, and never waits for the host.

    `step` returns the next state and the logits, which all start with the axes `sources beams`.
    """
    rows = torch.arange(len(sources), device=sources.device)
    scores = torch.zeros(len(sources), 1, device=sources.device)
    tokens = torch.full((len(sources), 1, max_length), PAD, device=sources.device)
    previous = torch.full_like(tokens[..., 0], START)
    best_score, best = torch.full_like(scores[:, 0], -torch.inf), tokens[:, 0]
    for time in range(max_length):
        state, logits = step(state, previous)
        scores, picks = _totals(scores, logits, not time).flatten(1).topk(beam_size)
        parents, previous = (rows[:, None], picks // logits.shape[-1]), picks % logits.shape[-1]
        state, tokens = [part[parents] for part in state], tokens[parents]
        tokens[..., time] = previous
        scores, best_score, best = _set_aside_ended(scores, previous, tokens, best_score, best)
    has_ended = best_score > -torch.inf
    return torch.where(has_ended, best_score, scores[:, 0]), torch.where(
        has_ended[:, None], best, tokens[:, 0]
    )


@fused
def _totals(
    scores: Float[Tensor, "sources beams"], logits: Float[Tensor, "sources beams words"], is_first: bool
) -> Float[Tensor, "sources beams words"]:
    totals = logits.log_softmax(-1, dtype=torch.float32)
    totals[..., UNKNOWN] = -torch.inf
    if is_first:
        totals[..., END] = -torch.inf
    return totals.add_(scores[..., None])


@fused
def _set_aside_ended(
    scores: Float[Tensor, "sources beams"],
    words: Int[Tensor, "sources beams"],
    tokens: Int[Tensor, "sources beams time"],
    best_score: Float[Tensor, " sources"],
    best: Int[Tensor, "sources time"],
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the live beams' scores, and the score and tokens of the best sentence that has ended."""
    ended, beam = scores.masked_fill(words != END, -torch.inf).max(1)
    sentence = tokens.take_along_dim(beam[:, None, None], 1)[:, 0]
    best = torch.where((ended > best_score)[:, None], sentence, best)
    return scores.masked_fill(words == END, -torch.inf), torch.maximum(ended, best_score), best
