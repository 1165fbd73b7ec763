"""From sources to sentences, on all devices, with one model or an ensemble."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from jaxcap.config import Decoding
from jaxcap.data.pipeline import prefetched
from jaxcap.decoding.adapters import averaged
from jaxcap.decoding.search import search
from jaxcap.nn.bound import Bound, for_vocabulary
from jaxcap.nn.decoder import Decoder
from jaxcap.nn.linear import Params
from jaxcap.nn.precision import use_precision
from jaxcap.tasks.writing.writer import Scaling, Writer, standardised
from jaxcap.tokens import END, PAD
from jaxcap.training.devices import Devices
from jaxcap.training.memory import exhaustion_explained


class Member(NamedTuple):
    writer: Writer
    weights: Params
    """On the devices."""
    sources_of: Callable[[Int[np.ndarray, " sources"]], np.ndarray]


class Sentence(NamedTuple):
    text: str
    score: float
    """The summed log-probability, END included."""
    tokens: list[str]
    attention: Float[np.ndarray, "tokens positions"] | None
    has_ended: bool


@functools.lru_cache(maxsize=16)
def compiled_search(
    models: tuple[Decoder, ...],
    words: int,
    precision: str,
    settings: Decoding,
    devices: Devices,
    with_attention: bool,
) -> Callable[[Any, Any], Any]:
    """`search([(weights, scaling)], ([sources], positions))`, with an entry in each list for each model.

    It gives the beams, and the first model's attention for the best.
    """
    models = tuple(for_vocabulary(model, words) for model in models)
    if settings.hard_attention:
        models = tuple(m.clone(decodes_hard=True) if hasattr(m, "decodes_hard") else m for m in models)

    def search_batch(shared: Sequence[tuple[Params, Scaling]], batch: tuple[Sequence[Array], Array]) -> Any:
        bound = [Bound(model, weights, words) for model, (weights, _) in zip(models, shared, strict=True)]
        sources = [standardised(features, own[1]) for features, own in zip(batch[0], shared, strict=True)]
        with use_precision(precision):
            memories, states = zip(*map(Bound.encode, bound, sources), strict=True)
            beams = search(averaged([each.stepper() for each in bound]), memories, states, batch[1], settings)
            if not with_attention:
                return beams, None
            # Reading the winner again is cheaper than carrying every beam's attention through the search.
            attention = (
                bound[0].teacher_force(memories[0], states[0], beams.tokens[:, 0].T[..., None]).attention
            )
        return beams, None if attention is None else attention[:, :, 0].swapaxes(0, 1)

    return devices.map_examples(search_batch)


def batch_size(sources: int, settings: Decoding, devices: Devices, weight: int = 1) -> int:
    """`weight` is how many times as long as usual the sources are."""
    sentences = (settings.n_best if settings.sample else settings.beam_size) * max(weight, 1)
    most = max((320 if devices.are_cpus else 1536) // sentences, 1)
    if not devices.are_cpus or sources <= most * devices.count:
        return devices.batch_size(sources, most)
    # A CPU pays for every row that fills the last batch, so the batches are made about equal.
    each = math.ceil(sources / devices.count / math.ceil(sources / devices.count / most))
    return devices.count * min(8 * math.ceil(each / 8), most)


def write(
    members: Sequence[Member],
    rows: Sequence[int],
    settings: Decoding,
    devices: Devices,
    *,
    size: int | None = None,
    with_attention: bool = False,
    first_position: int = 0,
) -> Iterator[list[Sentence]]:
    """The beams, best first, or samples of each of these sources, in batches of `size`."""
    first, models = members[0].writer, tuple(member.writer.sized_model for member in members)
    search_batch = compiled_search(
        models, len(first.vocabulary), first.precision, settings, devices, with_attention
    )
    shared = [(member.weights, devices.replicate(member.writer.scaling)) for member in members]
    size = size or batch_size(len(rows), settings, devices)

    def load(start: int) -> tuple[int, Any]:
        own = np.array(rows[start : start + size], np.int32)
        # The last source fills the last batch, and its copies are dropped.
        indices = devices.share(np.pad(own, (0, size - len(own)), "edge"))
        sources = [member.sources_of(indices) for member in members]
        return len(own), devices.split((sources, first_position + indices))

    def searched() -> Iterator[tuple[int, Any]]:
        batches = prefetched(range(0, len(rows), size), load, threads=1)
        started = ((real, search_batch(shared, batch)) for real, batch in batches)
        with exhaustion_explained("Try a smaller --decode.beam_size or --decode.n_best."):
            # Each search starts before the last one's result is spelt, so the devices never wait for that.
            for (real, result), _ in itertools.pairwise(itertools.chain(started, [(0, None)])):
                yield real, devices.gather(result)

    for real, (beams, attention) in searched():
        for row in range(real):
            yield spelt_beams(
                first, [part[row] for part in beams], None if attention is None else attention[row]
            )


def spelt_beams(writer: Writer, beams: Sequence[Any], attention: np.ndarray | None) -> list[Sentence]:
    """One source's, from their tokens and scores. The attention is the first one's."""
    found = [beam for beam in zip(*beams, strict=True) if beam[1] != -np.inf]
    best, *others = [_spelt(writer, tokens, score) for tokens, score in found or [([], -np.inf)]]
    return [best._replace(attention=None if attention is None else attention[: len(best.tokens)]), *others]


def _spelt(writer: Writer, tokens: Any, score: float) -> Sentence:
    ids = [token for token in tokens if token not in (PAD, END)]
    return Sentence(writer.text(ids), float(score), writer.vocabulary.pieces(ids), None, END in tokens)
