"""A model with its vocabulary and feature scaling: what turns features into captions, on all devices."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Float16, Int

from jaxcap.config import Decoding
from jaxcap.data.pipeline import prefetched
from jaxcap.data.vocabulary import Vocabulary
from jaxcap.decoding.search import search
from jaxcap.metrics.words import join_words
from jaxcap.nn.bound import Bound, for_vocabulary, initial_params
from jaxcap.nn.decoder import Decoder, Readout
from jaxcap.nn.linear import Params
from jaxcap.nn.precision import use_precision
from jaxcap.tokens import END, PAD
from jaxcap.training.devices import Devices
from jaxcap.training.memory import exhaustion_explained

Features = Float16[np.ndarray, "images regions channels"]
Scaling = dict[str, Float[np.ndarray, " channels"]]


class Caption(NamedTuple):
    text: str
    score: float
    """The summed log-probability, END included."""
    tokens: list[str]
    attention: Float[np.ndarray, "tokens regions"] | None


def measure_scaling(chunks: Iterator[Features]) -> Scaling:
    """What standardises each channel."""
    moments = [
        (
            len(chunk),
            chunk.mean((0, 1), np.float64),
            np.square(chunk, dtype=np.float32).mean((0, 1), np.float64),
        )
        for chunk in chunks
    ]
    counts, means, squares = zip(*moments, strict=True)
    mean = np.average(means, 0, counts)
    spread = np.sqrt(np.maximum(np.average(squares, 0, counts) - mean**2, 0))
    # The floor keeps a channel that was nearly dead in training from exploding on a new photograph.
    scale = 1 / np.maximum(spread, max(0.1 * spread.mean(), 1e-3))
    return {"mean": mean.astype(np.float32), "scale": scale.astype(np.float32)}


def standardised(
    features: Float16[Array, "images regions channels"], scaling: Scaling
) -> Float[Array, "images regions channels"]:
    return (features.astype(jnp.float32) - scaling["mean"]) * scaling["scale"]


@functools.lru_cache(maxsize=16)
def compiled_search(
    model: Decoder, words: int, precision: str, settings: Decoding, devices: Devices, with_attention: bool
) -> Callable[[Any, Any], Any]:
    """`search((weights, scaling), (features, positions))`: the beams and the best one's attention."""

    def search_batch(shared: tuple[Params, Scaling], batch: tuple[Array, Array]) -> Any:
        (weights, scaling), (features, positions) = shared, batch
        bound = Bound(for_vocabulary(model, words), weights, words)
        with use_precision(precision):
            memory, state = bound.encode(standardised(features, scaling))
            beams = search(bound.stepper(), memory, state, positions, settings)
            if not with_attention:
                return beams, None
            # Reading the winner again is cheaper than carrying every beam's attention through the search.
            attention = bound.teacher_force(memory, state, beams.tokens[:, 0].T[..., None]).attention
        return beams, None if attention is None else attention[:, :, 0].swapaxes(0, 1)

    return devices.map_examples(search_batch)


@dataclasses.dataclass(frozen=True)
class Captioner:
    model: Decoder
    vocabulary: Vocabulary
    scaling: Scaling
    language: str
    precision: str

    def bind(self, weights: Params) -> Bound:
        return Bound(for_vocabulary(self.model, len(self.vocabulary)), weights, len(self.vocabulary))

    def first_weights(self, seed: int, feature_shape: tuple[int, ...]) -> Params:
        model = for_vocabulary(self.model, len(self.vocabulary))
        return jax.jit(lambda key: initial_params(model, key, feature_shape))(jax.random.key(seed))

    def readout_shapes(self, feature_shape: tuple[int, ...]) -> Readout:
        def readout() -> Readout:
            model = self.bind(self.first_weights(0, feature_shape))
            memory, state = model.encode(jnp.zeros((1, *feature_shape)))
            return model.teacher_force(memory, state, jnp.zeros((1, 1, 1), jnp.int32))

        return jax.eval_shape(readout)

    def batch_size(self, images: int, settings: Decoding, devices: Devices) -> int:
        sentences = settings.n_best if settings.sample else settings.beam_size
        return devices.batch_size(images, max((192 if devices.are_cpus else 1536) // sentences, 1))

    def caption(
        self,
        weights: Params,
        features_of: Callable[[Int[np.ndarray, " images"]], Features],
        count: int,
        settings: Decoding,
        devices: Devices,
        *,
        with_attention: bool = False,
        first_position: int = 0,
    ) -> Iterator[list[Caption]]:
        """Each of `count` images' beams, best first, or samples. `weights` is on the devices already."""
        words = len(self.vocabulary)
        search_batch = compiled_search(self.model, words, self.precision, settings, devices, with_attention)
        shared = (weights, devices.replicate(self.scaling))
        size = self.batch_size(count, settings, devices)

        def load(start: int) -> tuple[int, Any]:
            # The last image fills the last batch, and its copies are dropped.
            indices = devices.share(np.minimum(np.arange(start, start + size, dtype=np.int32), count - 1))
            return min(size, count - start), devices.split((features_of(indices), first_position + indices))

        for real, batch in prefetched(range(0, count, size), load, threads=1):
            with exhaustion_explained("Try a smaller --decode.beam_size or --decode.n_best."):
                beams, attention = devices.gather(search_batch(shared, batch))
            for row in range(real):
                found = [
                    beam for beam in zip(*(part[row] for part in beams), strict=True) if beam[1] != -np.inf
                ]
                best, *others = [self._caption(tokens, score) for tokens, score in found or [([], -np.inf)]]
                looked = None if attention is None else attention[row, : len(best.tokens)]
                yield [best._replace(attention=looked), *others]

    def _caption(self, tokens: Any, score: float) -> Caption:
        ids = [token for token in tokens if token not in (PAD, END)]
        text = join_words(self.vocabulary.decode(ids).split(), self.language)
        return Caption(text, float(score), self.vocabulary.pieces(ids), None)
