"""An ONNX graph, run by onnxruntime on one episode at a time."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from skill_marshal_core.ecm.graph_checks import NOT_REPEATABLE, check_graph
from skill_marshal_core.ecm.wiring import ImagePort, Wiring
from skill_marshal_core.errors import Code, MarshalError

MAX_WORKING_BYTES = 1 << 30
MAX_TRIAL_SECONDS = 10

INPUT_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}
IMAGE_TYPES = {**INPUT_TYPES, "tensor(uint8)": np.uint8}


@functools.cache
def onnx_libraries() -> tuple[Any, Any]:
    """Imports and returns the modules `onnx` and `onnxruntime`, which only ONNX policies need."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # Or it reports to its maker over the network.
    try:
        import onnx
        import onnxruntime as ort
    except ImportError as error:
        raise MarshalError(
            Code.UNAVAILABLE, f"an ONNX policy cannot be run ({error}); install: pip install onnx onnxruntime"
        ) from None
    arena = ort.OrtMemoryInfo("Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT)
    ort.create_and_register_allocator(arena, ort.OrtArenaCfg({"max_mem": MAX_WORKING_BYTES}))
    return onnx, ort


def open_session(content: bytes, source: str) -> Any:
    """Checks a graph with `check_graph`, and opens it in an onnxruntime session with one thread."""
    onnx, ort = onnx_libraries()
    check_graph(onnx, content, source)
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.add_session_config_entry("session.load_model_format", "ONNX")
    options.add_session_config_entry("session.use_env_allocators", "1")
    try:
        # Folding constants would compute outside the limits on memory and time.
        return ort.InferenceSession(
            content, options, ["CPUExecutionProvider"], disabled_optimizers=["ConstantFolding"], enable_fallback=0
        )
    except Exception as error:
        raise MarshalError(Code.BAD_FILE, f"{source}: onnxruntime cannot load the graph: {_brief(error)}") from None


class Graph:
    """A loaded ONNX graph that maps observations and recurrent states to actions. Thread-safe.

    Building one runs it twice, and raises `MarshalError` unless it fits its `wiring` and repeats its answer.
    """

    def __init__(self, content: bytes, wiring: Wiring, source: str) -> None:
        self.content, self.wiring, self._source = content, wiring, source
        self._session = open_session(content, source)
        self._outputs = [wiring.action.name, *(state.output for state in wiring.states)]
        self._types = {port.name: INPUT_TYPES.get(port.type, np.float32) for port in self._session.get_inputs()}
        self._image_types = {port.name: IMAGE_TYPES.get(port.type) for port in self._session.get_inputs()}
        self._edges = [0, *accumulate(port.size // wiring.history for port in wiring.observations)]
        random = np.random.default_rng(0)
        history = random.normal(size=(wiring.history, wiring.input_size))
        images = {
            port.feature: random.integers(256, size=(wiring.frames, *port.pixels, 3), dtype=np.uint8)
            for port in wiring.images
        }
        first, second = (self.run(history, self.first_states(), True, images)[0] for _ in range(2))
        if not np.array_equal(first, second, equal_nan=True):
            raise MarshalError(Code.BAD_FILE, f"{source} {NOT_REPEATABLE}")

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self.content, self.wiring, self._source)

    def first_states(self) -> list[np.ndarray]:
        """The recurrent states at the start of a phase, which are all zeros."""
        return [np.zeros(state.shape) for state in self.wiring.states]

    def run(
        self,
        history: np.ndarray,
        states: Sequence[np.ndarray],
        timed: bool = False,
        images: Mapping[str, np.ndarray] | None = None,
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The actions (chunk, actions) and the next states, for observations (history, inputs).

        Args:
            images: The bytes (frames, height, width, 3) of each image feature, the way up that the graph takes them.
        """
        wiring = self.wiring
        parts = [history[:, start:end] for start, end in pairwise(self._edges)]
        feed = {
            port.name: np.ascontiguousarray(value, self._types.get(port.name)).reshape(port.shape)
            for port, value in zip((*wiring.observations, *wiring.states), (*parts, *states), strict=True)
        }
        for image in wiring.images:
            feed[image.name] = image_input(image, (images or {})[image.feature], self._image_types.get(image.name))
        results = (run_within_limits if timed else _run)(self._session, self._outputs, feed, self._source)
        for port, name, result in zip((wiring.action, *wiring.states), self._outputs, results, strict=True):
            if not isinstance(result, np.ndarray) or result.dtype.kind != "f" or result.size != port.size:
                raise MarshalError(Code.BAD_WEIGHTS, f"{self._source}: '{name}' must give floats of shape {port.shape}")
        return results[0].reshape(-1, wiring.action_size)[: wiring.chunk], results[1:]


def image_input(port: ImagePort, frames: np.ndarray, dtype: Any) -> np.ndarray:
    """What an input of type `dtype` gets for a camera's latest bytes (frames, height, width, 3)."""
    frames = frames[-port.frames :]
    if dtype is not np.uint8:
        frames = frames / np.float32(255)
        if port.scaled:
            # Whole rows, since NumPy is slow to broadcast over a last axis of three.
            mean, std = (np.tile(np.array(each, np.float32), (port.pixels[1], 1)) for each in (port.mean, port.std))
            frames = (frames - mean) / std
    return np.ascontiguousarray(frames.transpose(["thwc".index(axis) for axis in port.axes]), dtype).reshape(port.shape)


def run_within_limits(session: Any, outputs: list[str], feed: dict[str, np.ndarray], source: str) -> list[Any]:
    """Runs a session once, and stops it with a `MarshalError` at the first node after `MAX_TRIAL_SECONDS`."""
    options = onnx_libraries()[1].RunOptions()
    timer = threading.Timer(MAX_TRIAL_SECONDS, setattr, (options, "terminate", True))
    timer.start()
    try:
        return _run(session, outputs, feed, source, options)
    finally:
        timer.cancel()


def _run(session: Any, outputs: list[str], feed: dict[str, np.ndarray], source: str, options: Any = None) -> list[Any]:
    try:
        return list(session.run(outputs, feed, options))
    except Exception as error:
        if options is not None and options.terminate:
            cause = f"takes longer than the limit of {MAX_TRIAL_SECONDS} s for one step"
        elif "Available memory" in str(error):
            cause = f"needs more than the limit of {MAX_WORKING_BYTES:,} bytes to run"
        else:
            cause = f"fails: {_brief(error)}"
        raise MarshalError(Code.BAD_WEIGHTS, f"{source}: the graph {cause}") from None


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[-300:]
