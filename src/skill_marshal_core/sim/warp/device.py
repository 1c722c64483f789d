"""The device that Warp and torch share, and its streams."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch
import warp as wp

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.warp.compilation import kernel_folder


@contextlib.contextmanager
def on_device(name: str) -> Iterator[wp.Device]:
    """Makes Warp use the device `name` (`cpu` or `cuda:0`) inside the block, and torch use the same stream."""
    wp.config.log_level = wp.LOG_WARNING
    # Warp would cache PTX, which the driver has to compile again into a cache of its own.
    wp.config.cuda_output = "cubin"
    # The CPU device is for tests, which spend far longer compiling than running.
    wp.config.optimization_level = 0 if name == "cpu" else None
    wp.config.kernel_cache_dir = str(kernel_folder())
    wp.init()
    # Only the first `init` of a process adds the version to the setting.
    wp.config.kernel_cache_dir = str(kernel_folder() / wp.config.version)
    if name != "cpu" and not wp.is_cuda_available():
        raise MarshalError(Code.UNAVAILABLE, f"Warp {wp.config.version} cannot use this GPU; update the NVIDIA driver")
    device = wp.get_device(name)
    stream = torch.cuda.stream(wp.stream_to_torch(device)) if device.is_cuda else contextlib.nullcontext()
    with wp.ScopedDevice(device), stream:
        yield device


class Branch:
    """Work that a CUDA graph may run beside the work that follows it. Outside a capture, it runs in order."""

    def __init__(self) -> None:
        self._device = wp.get_device()
        self._stream = wp.Stream(self._device) if self._device.is_cuda else None

    def fork(self) -> wp.ScopedStream:
        return wp.ScopedStream(self._stream if self._forks else None)

    def join(self) -> None:
        if self._forks:
            wp.wait_stream(self._stream)

    @property
    def _forks(self) -> bool:
        return self._stream is not None and self._device.is_capturing
