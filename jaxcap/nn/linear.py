"""The dense layer, and its two optimisations: deferred weight gradients and replayed activations.

Deferred gradients. Left alone, a backward scan makes one thin matmul and one matrix-sized sum for each weight
at each step. Instead the scan gets a pair of dummy inputs for each layer, its probes. Their cotangents carry
each step's input and output gradient out of the scan, and one large matmul then gives the weight gradient.

Replayed activations. A layer that asks for it is handed the output that it gave while a sentence was sampled,
and so does only the backward work for that sentence's gradient.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float

from jaxcap.errors import JaxcapError
from jaxcap.nn.padding import input_gradient, weight_gradient
from jaxcap.nn.precision import activation_dtype, matmul, matmul_forward, operand, transposed

CALLS = "linear_calls"
PROBES = "linear_probes"
REPLAYED = "linear_replayed"
Params = dict[str, Any]
Probes = tuple[Float[Array, "*rows inputs"], Float[Array, "*rows outputs"]]

is_plain = contextvars.ContextVar("is_plain", default=False)


@contextlib.contextmanager
def plain_autodiff() -> Iterator[None]:
    """Turns both optimisations off in what is traced inside. A trace that `jit` has cached keeps its mode."""
    token = is_plain.set(True)
    try:
        yield
    finally:
        is_plain.reset(token)


class Linear(nn.Module):
    """This is like `flax.linen.Dense`, but follows `--precision` and trains faster inside `step`."""

    width: int
    use_bias: bool = True
    replay: bool = False
    """Reward training then reuses the rollout's output. In `embed`, `step` and `readout`, the input must
    start with the axes of the tokens, `[time,] sources, sentences`."""
    half_output: bool = False
    """Under bfloat16 on an accelerator, the output and its gradients are then bfloat16 too."""

    @nn.compact
    def __call__(self, x: Float[Array, "*rows inputs"]) -> Float[Array, "*rows width"]:
        matrix = self.param("matrix", nn.initializers.lecun_normal(), (x.shape[-1], self.width))
        x = x.astype(jnp.float32)
        if self.has_variable(PROBES, "probes"):
            backward: Array = self.get_variable("params", "transposed")
            y = _deferred_matmul(x, matrix, backward, self.get_variable(PROBES, "probes"))
        elif self.half_output and activation_dtype() == jnp.bfloat16:
            y = operand(x) @ operand(matrix)
        elif self.replay and not is_plain.get():
            y = _token_matmul(x, matrix)
        else:
            y = matmul(x, matrix)
        if not self.is_initializing():  # or `init` would return these beside the parameters
            self.sow(CALLS, "replay" if self.replay else "recompute", y)
        if self.has_variable(REPLAYED, "replay") and not is_plain.get():
            recorded: Array = self.get_variable(REPLAYED, "replay")
            if recorded.shape != y.shape:
                raise JaxcapError(f"{self.name} does not work on each token, so it cannot have replay=True.")
            y = _replayed(y, recorded)
        if not self.use_bias:
            return y
        return y + self.param("bias", nn.initializers.zeros, (self.width,)).astype(y.dtype)


def frozen(params: Params) -> Params:
    """Returns parameters for decoding: without gradient, and with matrices rounded once for all steps."""
    leaves = flatten_dict(jax.lax.stop_gradient(params))
    return unflatten_dict(
        {path: operand(leaf) if path[-1] == "matrix" else leaf for path, leaf in leaves.items()}
    )


def sown_matmuls(sown: Mapping[str, Any], *, to_replay: bool = False) -> Params:
    """Returns the matmul of each layer that was called just once, since probes and records hold one call."""
    calls = flatten_dict(dict(sown.get(CALLS, {})))
    wanted = {path: outputs for path, outputs in calls.items() if path[-1] == "replay" or not to_replay}
    return unflatten_dict({path: outputs[0] for path, outputs in wanted.items() if len(outputs) == 1})


def defer_gradients(params: Params, matmuls: Params, steps: int) -> tuple[Params, Params]:
    """Returns the parameters to use inside a scan and the probes to scan over, given one step's matmuls."""
    if is_plain.get():
        return params, {}
    leaves, probes = flatten_dict(params), {}
    for (*layer, _), output in flatten_dict(matmuls).items():
        path = (*layer, "matrix")
        probes[(*layer, "probes")] = _probes(leaves[path], (steps, *output.shape[:-1]))
        leaves[path] = operand(jax.lax.stop_gradient(leaves[path]))
        # Transposed once, not at each step of the backward scan.
        leaves[(*layer, "transposed")] = transposed(leaves[path])
    return unflatten_dict(leaves), unflatten_dict(probes)


def matmul_for_scan(
    matrix: Float[Array, "inputs outputs"], rows: tuple[int, ...]
) -> tuple[Callable[[Float[Array, "*row inputs"], Any], Float[Array, "*row outputs"]], Probes | None]:
    """Returns `(x, probes) -> x @ matrix` and the probes to scan over. `rows` starts with the time."""
    if is_plain.get():
        return lambda x, _: matmul(x, matrix), None
    fixed = operand(jax.lax.stop_gradient(matrix))
    backward = transposed(fixed)
    return lambda x, probes: _deferred_matmul(x, fixed, backward, probes), _probes(matrix, rows)


@jax.custom_jvp
def _replayed(computed: Float[Array, "*shape"], recorded: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Returns `recorded` with the gradient of `computed`, whose computation the compiler then drops."""
    return recorded


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def _probes(matrix: Float[Array, "inputs outputs"], rows: tuple[int, ...]) -> Probes:
    # Their values are never read. They come from the matrix so that `vmap` gives each matrix its own probes.
    inputs, outputs = (jnp.full((*rows, width), operand(matrix[0, 0])) for width in matrix.shape)
    return inputs, outputs


@jax.custom_vjp
def _deferred_matmul(x: Array, matrix: Array, backward: Array, probes: Probes) -> Array:
    return matmul_forward(x, matrix)


def _deferred_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, None, None, Probes]:
    x, backward = saved
    return input_gradient(cotangent, backward), None, None, (x, operand(cotangent))


@jax.custom_vjp
def _token_matmul(x: Array, matrix: Array) -> Array:
    """Returns `x @ matrix`, with a backward pass that skips padding."""
    return matmul_forward(x, matrix)


def _token_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, matrix = saved
    return input_gradient(cotangent, transposed(matrix)), weight_gradient(x, cotangent)


_token_matmul.defvjp(
    lambda x, matrix: (matmul_forward(x, matrix), (operand(x), operand(matrix))), _token_backward
)
_replayed.defjvp(lambda primals, tangents: (primals[1], tangents[0]))
_probes.defvjp(
    lambda matrix, rows: (_probes(matrix, rows), None), lambda rows, _, pair: (weight_gradient(*pair),)
)
_deferred_matmul.defvjp(
    lambda x, matrix, backward, _: (matmul_forward(x, matrix), (operand(x), backward)), _deferred_backward
)
