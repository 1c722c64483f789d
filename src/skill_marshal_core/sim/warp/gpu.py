"""Looks for a GPU without importing Warp or torch, which takes seconds."""

from __future__ import annotations

import ctypes
import functools
import importlib.util

DEVICE = "cuda:0"
PACKAGES = ("mujoco_warp", "warp", "torch")
INSTALL_HINT = 'run pip install ".[gpu]" in a clone'


def missing_packages() -> list[str]:
    return [name for name in PACKAGES if importlib.util.find_spec(name) is None]


@functools.cache
def gpu_name() -> str | None:
    """The name of the first GPU that the NVIDIA driver shows this process, if any."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    handle, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    failed = (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.byref(handle), 0)
        or driver.cuDeviceGetName(name, len(name), handle)
    )
    return None if failed else name.value.decode()


def driver_version() -> str:
    """The CUDA version of the NVIDIA driver, as the driver numbers it."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return "absent"
    return str(version.value)


def why_no_gpu() -> str | None:
    """What keeps the engine off a GPU, or None. It imports torch only where there is one."""
    if gpu_name() is None:
        return "no NVIDIA GPU was found"
    if missing := missing_packages():
        return f"the {gpu_name()} needs {', '.join(missing)}; {INSTALL_HINT}"
    import torch

    if not torch.cuda.is_available():
        return f"torch {torch.__version__} cannot use the {gpu_name()}; install a CUDA build that suits its driver"
    return None
