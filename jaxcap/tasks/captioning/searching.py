"""From features to captions, on all devices, with one captioner or an ensemble."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int

from jaxcap.config import Decoding
from jaxcap.data.pipeline import prefetched
from jaxcap.decoding.adapters import averaged
from jaxcap.decoding.search import search
from jaxcap.metrics.words import join_words
from jaxcap.nn.bound import Bound, for_vocabulary
from jaxcap.nn.decoder import Decoder
from jaxcap.nn.linear import Params
from jaxcap.nn.precision import use_precision
from jaxcap.tasks.captioning.captioner import Captioner, Features, Scaling, standardised
from jaxcap.tokens import END, PAD
from jaxcap.training.devices import Devices
from jaxcap.training.memory import exhaustion_explained


class Member(NamedTuple):
    captioner: Captioner
    weights: Params
    """On the devices."""
    features_of: Callable[[Int[np.ndarray, " images"]], Features]


class Caption(NamedTuple):
    text: str
    score: float
    """The summed log-probability, END included."""
    tokens: list[str]
    attention: Float[np.ndarray, "tokens regions"] | None


@functools.lru_cache(maxsize=16)
def compiled_search(
    models: tuple[Decoder, ...],
    words: int,
    precision: str,
    settings: Decoding,
    devices: Devices,
    with_attention: bool,
) -> Callable[[Any, Any], Any]:
    """`search([(weights, scaling)], ([features], positions))`, with an entry in each list for each model.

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


def batch_size(images: int, settings: Decoding, devices: Devices) -> int:
    sentences = settings.n_best if settings.sample else settings.beam_size
    return devices.batch_size(images, max((192 if devices.are_cpus else 1536) // sentences, 1))


def caption(
    members: Sequence[Member],
    count: int,
    settings: Decoding,
    devices: Devices,
    *,
    with_attention: bool = False,
    first_position: int = 0,
) -> Iterator[list[Caption]]:
    """Each of `count` images' beams, best first, or samples."""
    first, models = members[0].captioner, tuple(member.captioner.model for member in members)
    search_batch = compiled_search(
        models, len(first.vocabulary), first.precision, settings, devices, with_attention
    )
    shared = [(member.weights, devices.replicate(member.captioner.scaling)) for member in members]
    size = batch_size(count, settings, devices)

    def load(start: int) -> tuple[int, Any]:
        # The last image fills the last batch, and its copies are dropped.
        indices = devices.share(np.minimum(np.arange(start, start + size, dtype=np.int32), count - 1))
        features = [member.features_of(indices) for member in members]
        return min(size, count - start), devices.split((features, first_position + indices))

    for real, batch in prefetched(range(0, count, size), load, threads=1):
        with exhaustion_explained("Try a smaller --decode.beam_size or --decode.n_best."):
            beams, attention = devices.gather(search_batch(shared, batch))
        for row in range(real):
            found = [beam for beam in zip(*(part[row] for part in beams), strict=True) if beam[1] != -np.inf]
            best, *others = [_spelt(first, tokens, score) for tokens, score in found or [([], -np.inf)]]
            looked = None if attention is None else attention[row, : len(best.tokens)]
            yield [best._replace(attention=looked), *others]


def _spelt(captioner: Captioner, tokens: Any, score: float) -> Caption:
    ids = [token for token in tokens if token not in (PAD, END)]
    text = join_words(captioner.vocabulary.decode(ids).split(), captioner.language)
    return Caption(text, float(score), captioner.vocabulary.pieces(ids), None)
