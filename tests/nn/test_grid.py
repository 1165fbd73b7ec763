import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import correlate

from jaxcap import models
from jaxcap.nn.grid import GridConvolution
from tests.support import random_model


@pytest.mark.parametrize(("rows", "columns", "real"), [(4, 4, 16), (1, 1, 1), (1, 5, 3)])
def test_the_convolution_is_scipys_and_reads_no_padding(rows, columns, real):
    draw, layer = np.random.default_rng(0), GridConvolution(2)
    source, mask = draw.normal(size=(1, rows * columns, 3)), np.arange(rows * columns)[None] < real
    shapes = jax.eval_shape(layer.init, jax.random.key(0), source, mask)["params"]
    p = jax.tree.map(lambda leaf: draw.normal(size=leaf.shape), shapes)
    narrow = (source[0, :real] @ p["narrow"]["matrix"] + p["narrow"]["bias"]).reshape(rows, -1, 2)
    padded, kernels = (
        np.pad(narrow, ((1, 1), (1, 1), (0, 0))),
        p["neighbours"]["matrix"].T.reshape(2, 3, 3, 2),
    )
    expected = np.stack([correlate(padded, kernel, "valid").ravel() for kernel in kernels], -1)
    found = jax.jit(layer.apply)({"params": p}, source, mask)[0, :real]
    np.testing.assert_allclose(found, np.maximum(expected + p["neighbours"]["bias"], 0), atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        models.ShowAndTell(width=4, embedding_width=4, convolution_width=2),
        models.ShowAttendTell(width=4, embedding_width=4, annotation_width=16, attention_width=2),
    ],
    ids=["show_and_tell", "show_attend_tell"],
)
def test_a_recurrent_captioner_drops_a_channel_in_all_regions_and_only_in_training(model):
    bound = random_model(model.clone(dropout=0, channel_dropout=0.5), 9, (4, 40))

    @jax.jit
    def used(seeds):
        source = jax.random.normal(jax.random.key(0), (2, 4, 40)) / 10
        return jax.grad(lambda source: bound.encode(source, seeds)[1].hidden.sum())(source) != 0

    kept = used(jnp.array([5, 9], jnp.uint32))
    assert (kept == kept[:, :1]).all() and (kept[0] != kept[1]).any()
    assert 0.3 < kept.mean() < 0.7
    assert used(None).all()
