"""Att2in as a strong PyTorch user would run it, with the same layers as the usual toolkit's version.

An image's sentences share its memory, all that needs no state is outside the loop, the vocabulary layer's
gradient sees only real tokens, and nothing waits for the host between words.
"""

from collections.abc import Callable

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn import functional

from jaxcap.bench.baseline.att2in import Att2in
from jaxcap.tokens import END, PAD, START, UNKNOWN

Features = Float[Tensor, "images regions channels"]
State = tuple[Float[Tensor, "images sentences width"], Float[Tensor, "images sentences width"]]


def cuda_graph(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Captures a step whose inputs stay in place, and returns the function that replays it."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):  # the optimiser and the libraries must allocate before the capture
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


class Recurrence:
    """This holds a batch's memory, and takes one step for all of its sentences."""

    def __init__(self, model: Att2in, regions: Float[Tensor, "images regions width"]) -> None:
        self.model, self.regions, self.keys = model, regions, model.to_keys(regions)[:, None]
        self.from_hidden = torch.cat([model.from_hidden.weight, model.to_query.weight])

    def blank(self, sentences: int) -> State:
        zeros = self.regions.new_zeros(len(self.regions), sentences, self.model.width, dtype=torch.float32)
        return zeros, zeros

    def __call__(self, state: State, from_word: Float[Tensor, "images sentences gates"]) -> State:
        model, width = self.model, self.model.width
        inputs, query = functional.linear(state[0], self.from_hidden).split([5 * width, width], -1)
        weights = model.scorer((self.keys + query[:, :, None]).tanh_()).squeeze(-1).softmax(-1)
        gates, candidates = (inputs + from_word).split([3 * width, 2 * width], -1)
        entry, forget, output = gates.sigmoid().chunk(3, -1)
        candidates = candidates + model.from_context(torch.bmm(weights, self.regions))
        cell = torch.addcmul(forget * state[1], entry, torch.maximum(*candidates.chunk(2, -1)))
        return output * cell.tanh(), cell


def cross_entropy(
    model: Att2in,
    features: Features,
    targets: Int[Tensor, "time images sentences"],
    real: Int[Tensor, " tokens"],
) -> Float[Tensor, ""]:
    """Returns the mean loss. `real` indexes the flattened targets that are no padding, as a loader would."""
    step = Recurrence(model, model.drop(model.to_regions(features).relu()))
    previous = functional.pad(targets[:-1], (0, 0, 0, 0, 1, 0), value=START).flatten()
    words = model.from_word(model.drop(model.embedding(previous[real])))
    inputs = words.new_zeros(len(previous), words.shape[1]).index_copy_(0, real, words)
    state, outputs = step.blank(targets.shape[2]), []
    for from_word in inputs.view(*targets.shape, -1).unbind():
        state = step(state, from_word)
        outputs.append(state[0])
    logits = model.to_words(model.drop(torch.stack(outputs).flatten(0, 2)[real]))
    return functional.cross_entropy(logits, targets.flatten()[real])


def roll_out(
    model: Att2in, features: Features, samples: int, max_length: int
) -> tuple[Int[Tensor, "time images sentences"], Float[Tensor, "time images samples width"]]:
    """Returns the greedy sentence and the samples, and the samples' inputs to the vocabulary layer."""
    step = Recurrence(model, model.to_regions(features).relu())
    state, tokens, outputs = step.blank(1 + samples), [], []
    previous = torch.full(state[0].shape[:2], START, device=features.device)

    def dropped(x: Tensor) -> Tensor:
        return torch.cat([x[:, :1], model.drop(x[:, 1:])], 1)

    for _ in range(max_length):
        state = step(state, model.from_word(dropped(model.embedding(previous))))
        output = dropped(state[0])
        logits = functional.linear(
            output.detach(), model.to_words.weight.detach(), model.to_words.bias.detach()
        )
        ends = logits[:, 1:].softmax(-1, dtype=torch.float32).cumsum_(-1)
        drawn = torch.searchsorted(ends, ends[..., -1:] * torch.rand_like(ends[..., -1:]))
        chosen = torch.cat([logits[:, :1].argmax(-1), drawn[..., 0]], 1)
        previous = chosen * ((previous != END) & (previous != PAD))
        tokens.append(previous)
        outputs.append(output[:, 1:])
    return torch.stack(tokens), torch.stack(outputs)


def policy_loss(
    model: Att2in,
    samples: Int[Tensor, "time images samples"],
    outputs: Float[Tensor, "time images samples width"],
    advantages: Float[Tensor, "images samples"],
) -> Float[Tensor, ""]:
    real = samples != PAD
    losses = functional.cross_entropy(model.to_words(outputs[real]), samples[real], reduction="none")
    return (losses * advantages.expand_as(samples)[real]).sum() / advantages.numel()


def beam_search(
    model: Att2in, features: Features, beam_size: int, max_length: int
) -> tuple[Float[Tensor, " images"], Int[Tensor, "images time"]]:
    """Returns each image's best score and sentence."""
    step = Recurrence(model, model.to_regions(features).relu())
    images = torch.arange(len(features), device=features.device)
    state, scores = step.blank(1), features.new_zeros(len(features), 1)
    tokens = torch.full((len(features), 1, max_length), PAD, device=features.device)
    previous = torch.full_like(tokens[..., 0], START)
    best_score, best = torch.full_like(scores[:, 0], -torch.inf), tokens[:, 0]
    for time in range(max_length):
        state = step(state, model.from_word(model.embedding(previous)))
        totals = model.to_words(state[0]).log_softmax(-1, dtype=torch.float32)
        totals[..., UNKNOWN] = -torch.inf
        if not time:
            totals[..., END] = -torch.inf
        scores, picks = totals.add_(scores[..., None]).flatten(1).topk(beam_size)
        parents, previous = (images[:, None], picks // totals.shape[-1]), picks % totals.shape[-1]
        state, tokens = (state[0][parents], state[1][parents]), tokens[parents]
        tokens[..., time] = previous
        ended, beam = scores.masked_fill(previous != END, -torch.inf).max(1)
        best = torch.where((ended > best_score)[:, None], tokens[images, beam], best)
        best_score, scores = torch.maximum(ended, best_score), scores.masked_fill(previous == END, -torch.inf)
    has_ended = best_score > -torch.inf
    return torch.where(has_ended, best_score, scores[:, 0]), torch.where(
        has_ended[:, None], best, tokens[:, 0]
    )
