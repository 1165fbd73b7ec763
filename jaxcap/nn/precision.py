"""Matrix products with bfloat16 operands and float32 sums. Everything around them stays float32."""

import contextlib
import functools
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float


@functools.cache
def has_bfloat16() -> bool:
    """A CPU without the instructions emulates bfloat16, more slowly than it multiplies float32."""
    cpu = Path("/proc/cpuinfo")
    return jax.default_backend() != "cpu" or (cpu.exists() and "avx512_bf16" in cpu.read_text())


def resolve_precision(precision: str) -> str:
    return precision if precision != "auto" else "bfloat16" if has_bfloat16() else "float32"


def use_precision(precision: str) -> contextlib.AbstractContextManager[Any]:
    """Applies to what is traced inside. It rides on JAX's own setting, which keys JAX's caches."""
    return jax.default_matmul_precision(resolve_precision(precision))


def operand(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    low = jax.default_matmul_precision.value == "bfloat16"
    return x.astype(jnp.bfloat16 if low else jnp.float32)


@jax.custom_vjp
def product(
    x: Float[Array, "*rows inputs"], matrix: Float[Array, "inputs outputs"]
) -> Float[Array, "*rows outputs"]:
    """`x @ matrix`. JAX's own gradient would multiply in float32, since the cotangent has that type."""
    return multiply(x, matrix)


def multiply(x: Float[Array, "*rows a"], matrix: Float[Array, "a b"]) -> Float[Array, "*rows b"]:
    rows = operand(x).reshape(-1, x.shape[-1])
    return jnp.dot(rows, operand(matrix), preferred_element_type=jnp.float32).reshape(*x.shape[:-1], -1)


def matrix_gradient(
    x: Float[Array, "*rows inputs"], cotangent: Float[Array, "*rows outputs"]
) -> Float[Array, "inputs outputs"]:
    columns = _row_by_row(operand(x).reshape(-1, x.shape[-1]).T)
    return multiply(columns, cotangent.reshape(-1, cotangent.shape[-1]))


def transposed(matrix: Float[Array, "inputs outputs"]) -> Float[Array, "outputs inputs"]:
    """As the right operand of a product."""
    matrix = operand(matrix).T
    return _row_by_row(matrix) if matrix.dtype == jnp.bfloat16 else matrix


def _row_by_row(matrix: Float[Array, "rows columns"]) -> Float[Array, "rows columns"]:
    """Makes a transpose a real one on a CPU, where XLA's quick kernels need that layout.

    They need it of a left operand, and of both in bfloat16; otherwise XLA silently multiplies in float32.
    """
    return lax.platform_dependent(
        matrix, cpu=lambda x: lax.optimization_barrier(x.ravel()).reshape(x.shape), default=lambda x: x
    )


def _product_forward(x: Array, matrix: Array) -> tuple[Array, tuple[Array, Array]]:
    return multiply(x, matrix), (operand(x), operand(matrix))


def _product_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, matrix = saved
    # If the matrix came from a transpose, XLA would fold that into this product, which a CPU then cannot run.
    return multiply(cotangent, transposed(matrix)), _row_by_row(matrix_gradient(x, cotangent))


product.defvjp(_product_forward, _product_backward)
