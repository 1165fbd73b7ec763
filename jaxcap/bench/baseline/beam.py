"""Beam search over a batch, with the memory tiled for each beam."""

from typing import Any

import torch
from jaxtyping import Shaped
from torch import Tensor

from jaxcap.tokens import END, START, UNKNOWN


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
