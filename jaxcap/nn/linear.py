"""The dense layer, and the taps that move its weight gradient out of a recurrence.

Left alone, the backward scan would make one thin product and one matrix-sized sum for each weight at each
step. A tap is a pair of dummy inputs to the scan. Their cotangents carry each step's input and output
gradient out of it, stacked over time, and one large product then gives the weight gradient.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float

from jaxcap.nn.precision import matrix_gradient, multiply, operand, product

CALLS = "linear_calls"
TAPS = "linear_taps"
Params = dict[str, Any]
Tap = tuple[Array, Array]


class Linear(nn.Module):
    """Like `flax.linen.Dense`, but it follows `--precision` and is quicker to train inside `step`."""

    width: int
    use_bias: bool = True

    @nn.compact
    def __call__(self, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows width"]:
        matrix = self.param("matrix", nn.initializers.lecun_normal(), (x.shape[-1], self.width))
        x = x.astype(jnp.float32)
        self.sow(CALLS, "inputs", x)
        if self.has_variable(TAPS, "tap"):
            y = _tapped_product(x, matrix, self.get_variable(TAPS, "tap"))
        else:
            y = product(x, matrix)
        return y + self.param("bias", nn.initializers.zeros, (self.width,)) if self.use_bias else y


def frozen(params: Params) -> Params:
    """For decoding: no gradient, and matrices rounded once rather than at every step."""
    leaves = flatten_dict(jax.lax.stop_gradient(params))
    return unflatten_dict(
        {path: operand(leaf) if path[-1] == "matrix" else leaf for path, leaf in leaves.items()}
    )


def install_taps(params: Params, calls: Params, steps: int) -> tuple[Params, Params]:
    """The parameters for inside a scan, and the taps to scan over, given what one step sowed in `CALLS`."""
    leaves, taps = flatten_dict(params), {}
    for (*layer, _), inputs in flatten_dict(calls).items():
        if len(inputs) == 1:  # a tap has room for one call a step
            path = (*layer, "matrix")
            taps[(*layer, "tap")] = _tap(leaves[path], (steps, *inputs[0].shape[:-1]))
            leaves[path] = operand(jax.lax.stop_gradient(leaves[path]))
    return unflatten_dict(leaves), unflatten_dict(taps)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _tap(matrix: Float[Array, "inputs outputs"], rows: tuple[int, ...]) -> Tap:
    inputs, outputs = matrix.shape
    return operand(jnp.zeros((*rows, inputs))), operand(jnp.zeros((*rows, outputs)))


@jax.custom_vjp
def _tapped_product(x: Array, matrix: Array, tap: Tap) -> Array:
    return multiply(x, matrix)


def _tapped_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, None, Tap]:
    x, matrix = saved
    return multiply(cotangent, matrix.T), None, (x, operand(cotangent))


_tap.defvjp(lambda matrix, rows: (_tap(matrix, rows), None), lambda rows, _, tap: (matrix_gradient(*tap),))
_tapped_product.defvjp(lambda x, matrix, tap: (multiply(x, matrix), (operand(x), matrix)), _tapped_backward)
