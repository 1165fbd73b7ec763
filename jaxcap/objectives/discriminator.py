"""The discriminator of Lample et al. (2018), which predicts the language of each of the encoder's states."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxcap.nn.linear import Linear, Params
from jaxcap.objectives.likelihood import Metrics

_WIDTH, _LAYERS, _SMOOTHING = 128, 2, 0.1


class _Discriminator(nn.Module):
    @nn.compact
    def __call__(self, states: Float[Array, "*rows width"]) -> Float[Array, "*rows"]:
        for _ in range(_LAYERS):
            states = nn.leaky_relu(Linear(_WIDTH)(states), 0.2)
        return (states * self.param("scorer", nn.initializers.zeros, (_WIDTH,))).sum(-1)


def initial_discriminator(width: int, seed: int) -> Params:
    return jax.device_get(_Discriminator().init(jax.random.key(seed), jnp.zeros((1, width)))["params"])


def adversarial_losses(
    params: Params,
    states: Float[Array, "sources positions width"],
    mask: Bool[Array, "sources positions"],
    languages: Bool[Array, " sources"],
) -> Metrics:
    """Returns the discriminator's loss, which trains only it, and the adversarial loss for the encoder."""
    truth = jnp.broadcast_to(jnp.where(languages, 1 - _SMOOTHING, _SMOOTHING)[:, None], mask.shape)
    logits = _Discriminator().apply({"params": params}, lax.stop_gradient(states))
    frozen_logits = _Discriminator().apply({"params": lax.stop_gradient(params)}, states)
    terms = {
        "discriminator_loss": optax.sigmoid_binary_cross_entropy(logits, truth),
        "adversarial_loss": optax.sigmoid_binary_cross_entropy(frozen_logits, 1 - truth),
        "discriminator_accuracy": 100 * ((logits > 0) == languages[:, None]),  # type: ignore[operator]
    }
    return {name: (jnp.where(mask, term, 0).sum(), mask.sum()) for name, term in terms.items()}
