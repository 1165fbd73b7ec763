"""What the function being traced will run on. Only its speed may depend on the answer."""

import jax


def on_accelerator() -> bool:
    device = jax.sharding.get_abstract_mesh().abstract_device
    return (device.device_kind if device else jax.default_backend()) != "cpu"


def scan_unroll() -> int:
    """Returns the time steps in one pass of a scan. An accelerator's compiler fuses their small kernels."""
    return 3 if on_accelerator() else 1
