"""Process-wide settings that speed depends on."""

import ctypes
import functools
import platform

import jax

from jaxcap import console
from jaxcap.files import cache_folder
from jaxcap.training import hosts

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


@functools.cache
def prepare_process() -> None:
    console.show_logs()
    tune_allocator()
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
    hosts.connect()


def tune_allocator() -> None:
    """Has glibc reuse large blocks. By default it maps each afresh, and page faults slow every step.

    Only the main arena can grow past 64 MB, so all threads are made to share it.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**31 - 1)
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_ARENA_MAX, 1)
