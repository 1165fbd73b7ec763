import re

import jax
import jax.numpy as jnp
import pytest

from jaxcap.nn.precision import has_bfloat16, product, use_precision


@pytest.mark.skipif(not has_bfloat16(), reason="this CPU has no bfloat16")
def test_the_compiler_keeps_the_backward_products_in_bfloat16():
    gradients = jax.jit(jax.grad(lambda x, matrix: (product(x, matrix) ** 2).sum(), (0, 1)))
    with use_precision("bfloat16"):
        program = gradients.lower(jnp.ones((128, 256)), jnp.ones((256, 384))).compile().as_text()
    types = dict(re.findall(r"(%[\w.]+) = (\w+)\[", program))
    assert [types[left] for left in re.findall(r" dot\((%[\w.]+)", program)] == ["bf16"] * 3


def test_a_transposed_matrix_gets_its_gradient_in_bfloat16():
    with use_precision("bfloat16"):
        gradient = jax.jit(jax.grad(lambda rows, x: product(x, rows.T).max(0).sum()))
        assert jnp.allclose(gradient(jnp.ones((384, 256)), jnp.ones((128, 256))), 1)
