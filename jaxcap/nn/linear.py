"""The dense layer, and the taps that move its weight gradient out of a recurrence.

Left alone, the backward scan would make one thin product and one matrix-sized sum for each weight at each
step. A tap is a pair of dummy inputs to the scan. Their cotangents carry each step's input and output
gradient out of it, stacked over time, and one large product then gives the weight gradient.

A layer can also be told its product, by a rollout that made it, and then does only the backward work.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float

from jaxcap.nn.precision import matrix_gradient, multiply, operand, product, transposed

CALLS = "linear_calls"
TAPS = "linear_taps"
KNOWN = "linear_products"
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
        if self.has_variable(TAPS, "tap"):
            y = _tapped_product(
                x, matrix, self.get_variable("params", "transposed"), self.get_variable(TAPS, "tap")
            )
        else:
            y = product(x, matrix)
        self.sow(CALLS, "product", y)
        # Another shape is a product of the memory's, which the rollout's sentences did not divide.
        if self.has_variable(KNOWN, "product") and self.get_variable(KNOWN, "product").shape == y.shape:
            y = already_known(y, self.get_variable(KNOWN, "product"))
        return y + self.param("bias", nn.initializers.zeros, (self.width,)) if self.use_bias else y


def frozen(params: Params) -> Params:
    """For decoding: no gradient, and matrices rounded once rather than at every step."""
    leaves = flatten_dict(jax.lax.stop_gradient(params))
    return unflatten_dict(
        {path: operand(leaf) if path[-1] == "matrix" else leaf for path, leaf in leaves.items()}
    )


def sown_products(sown: Mapping[str, Any]) -> Params:
    """The product of each layer that was called just once, since a tap or a record has room for one call."""
    calls = flatten_dict(dict(sown.get(CALLS, {})))
    return unflatten_dict({path: outputs[0] for path, outputs in calls.items() if len(outputs) == 1})


@jax.custom_jvp
def already_known(computed: Float[Array, "*shape"], value: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`value`, with the gradient of `computed`, which it equals. The compiler then drops that computation."""
    return value


already_known.defjvp(lambda primals, tangents: (primals[1], tangents[0]))


def install_taps(params: Params, products: Params, steps: int) -> tuple[Params, Params]:
    """The parameters for inside a scan, and the taps to scan over, given one step's products."""
    leaves, taps = flatten_dict(params), {}
    for (*layer, _), output in flatten_dict(products).items():
        path = (*layer, "matrix")
        taps[(*layer, "tap")] = _tap(leaves[path], (steps, *output.shape[:-1]))
        leaves[path] = operand(jax.lax.stop_gradient(leaves[path]))
        leaves[(*layer, "transposed")] = transposed(
            leaves[path]
        )  # once, not at each step of the backward scan
    return unflatten_dict(leaves), unflatten_dict(taps)


def for_scan(
    matrix: Float[Array, "inputs outputs"], rows: tuple[int, ...]
) -> tuple[Callable[[Float[Array, "*row inputs"], Tap], Float[Array, "*row outputs"]], Tap]:
    """For a scan of a model's own: the product with `matrix`, and its taps. `rows` starts with the time."""
    fixed = operand(jax.lax.stop_gradient(matrix))
    backward = transposed(fixed)
    return lambda x, tap: _tapped_product(x, fixed, backward, tap), _tap(matrix, rows)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _tap(matrix: Float[Array, "inputs outputs"], rows: tuple[int, ...]) -> Tap:
    """Its values are never read. They come from the matrix so that `vmap` gives each matrix its own tap."""
    inputs, outputs = (jnp.full((*rows, width), operand(matrix[0, 0])) for width in matrix.shape)
    return inputs, outputs


@jax.custom_vjp
def _tapped_product(x: Array, matrix: Array, backward: Array, tap: Tap) -> Array:
    return multiply(x, matrix)


def _tapped_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, None, None, Tap]:
    x, backward = saved
    return multiply(cotangent, backward), None, None, (x, operand(cotangent))


_tap.defvjp(lambda matrix, rows: (_tap(matrix, rows), None), lambda rows, _, tap: (matrix_gradient(*tap),))
_tapped_product.defvjp(
    lambda x, matrix, backward, tap: (multiply(x, matrix), (operand(x), backward)), _tapped_backward
)
