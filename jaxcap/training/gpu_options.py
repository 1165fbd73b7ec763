"""XLA's options for NVIDIA GPUs. docs/speed.md says what each one gained."""

import functools
import os
from typing import Any

import jax

_OPTIONS = {
    # With WHILE a loop is part of a CUDA graph. Otherwise the host reads its condition after each word.
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,CONDITIONAL,WHILE",
    # These two would have the host compute the offsets of a scan's slices, which keeps it out of the graph.
    "xla_disable_hlo_passes": "dynamic-slice-annotator",
    "xla_gpu_enable_dynamic_slice_fusion": False,
    # Kernels that share no buffer then overlap, and at small batches no one kernel fills the GPU.
    "xla_gpu_command_buffer_scheduling_mode": "CONCURRENT",
    # Compiling and timing candidate kernels takes longer than most runs' steps would gain from it.
    "xla_gpu_enable_triton_gemm": False,
    "xla_gpu_experimental_enable_fusion_autotuner": False,
    "xla_gpu_blas_max_algorithms": 8,
    # At level 0, convolutions get a fallback kernel, and ResNet is 30 times as slow.
    "xla_gpu_autotune_level": 1,
}


@functools.cache
def gpu_options() -> dict[str, Any]:
    """Returns the options that this version of XLA has, but for those that the user has set in XLA_FLAGS."""
    flags = os.environ.get("XLA_FLAGS", "")
    return {
        name: value for name, value in _OPTIONS.items() if f"--{name}=" not in flags and _has(name, value)
    }


def _has(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda: None, compiler_options={name: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
