import jax
import numpy as np
import pytest

from jaxcap.nn.additive_scores import additive_scores, plain_scores


@pytest.mark.parametrize(
    ("sentences", "positions", "width", "spread"), [(5, 49, 16, 1), (11, 13, 3, 10), (1, 18, 22, 0.01)]
)
def test_the_cpus_version_equals_the_plain_formula(sentences, positions, width, spread):
    draw = np.random.default_rng(0)
    keys, queries = (draw.normal(0, spread, (2, count, width)) for count in (positions, sentences))
    keys[0, 0, 0], queries[1, 0, 0] = 1e4, -1e4
    scorer, cotangent = draw.normal(size=width), draw.normal(size=(2, sentences, positions))

    def with_gradients(function):
        scores, pull_back = jax.vjp(function, keys, queries, scorer)
        return scores, *pull_back(cotangent.astype(np.float32))

    for ours, plain in zip(
        *map(jax.jit(with_gradients, static_argnums=0), (additive_scores, plain_scores)), strict=True
    ):
        np.testing.assert_allclose(ours, plain, rtol=1e-4, atol=3e-5)
