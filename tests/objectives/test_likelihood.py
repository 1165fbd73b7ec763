import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxcap.objectives.likelihood import weighted_cross_entropy


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_packing_changes_neither_loss_nor_gradients_at_any_fullness(smoothing):
    draw = np.random.default_rng(0)
    features, matrix = draw.normal(size=(40, 25, 4)), draw.normal(size=(4, 4096))
    targets = draw.integers(0, 4096, (40, 25))

    def packed(features, matrix, weights):
        return weighted_cross_entropy(lambda x: x @ matrix, features, jnp.array(targets), weights, smoothing)[
            0
        ]

    def plain(features, matrix, weights):
        wanted = optax.smooth_labels(jax.nn.one_hot(targets, 4096), smoothing)
        return (weights * optax.softmax_cross_entropy(features @ matrix, wanted)).sum()

    ours, theirs = (jax.jit(jax.value_and_grad(loss, (0, 1))) for loss in (packed, plain))
    for real in (0, 1, 400, 401, 505, 700, 840, 841, 1000):
        weights = (draw.normal(size=1000) * (draw.permutation(1000) < real)).reshape(40, 25)
        for actual, expected in zip(
            *(jax.tree.leaves(f(features, matrix, weights)) for f in (ours, theirs)), strict=True
        ):
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=2e-4)
