"""A model with its vocabulary and feature scaling."""

import dataclasses
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Float16

from jaxcap.data.vocabulary import Vocabulary
from jaxcap.nn.bound import Bound, for_vocabulary, initial_params
from jaxcap.nn.decoder import Decoder, Readout
from jaxcap.nn.linear import Params

TUNED_ENCODER = "image_encoder"
"""Where a fine-tuning stage keeps the encoder's weights, beside the model's layers."""
Features = Float16[np.ndarray, "images regions channels"]
Scaling = dict[str, Float[np.ndarray, " channels"]]


def measure_scaling(chunks: Iterator[Features]) -> Scaling:
    """What standardises each channel."""
    rows = (chunk[~np.isnan(chunk[..., 0])] for chunk in chunks)
    moments = [
        (len(own), own.mean(0, np.float64), np.square(own, dtype=np.float32).mean(0, np.float64))
        for own in rows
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


@dataclasses.dataclass(frozen=True)
class Captioner:
    """Retrieval uses it too, with a model that decodes nothing."""

    model: Decoder
    vocabulary: Vocabulary
    scaling: Scaling
    language: str
    precision: str

    def bind(self, weights: Params) -> Bound:
        return Bound(for_vocabulary(self.model, len(self.vocabulary)), weights, len(self.vocabulary))

    def first_weights(self, seed: int, feature_shape: tuple[int, ...]) -> Params:
        model = for_vocabulary(self.model, len(self.vocabulary))
        if not isinstance(model, Decoder):
            blanks = jnp.zeros((1, *feature_shape)), jnp.zeros((1, 1), jnp.int32)
            return jax.jit(model.init)(jax.random.key(seed), *blanks)["params"]
        return jax.jit(lambda key: initial_params(model, key, feature_shape))(jax.random.key(seed))

    def readout_shapes(self, feature_shape: tuple[int, ...]) -> Readout:
        def readout() -> Readout:
            model = self.bind(self.first_weights(0, feature_shape))
            memory, state = model.encode(jnp.zeros((1, *feature_shape)))
            return model.teacher_force(memory, state, jnp.zeros((1, 1, 1), jnp.int32))

        return jax.eval_shape(readout)
