"""Steps copies of one Gymnasium environment, and turns their observations into features.

It is also the script that a runtime runs. So it imports nothing of ours, runs on Python 3.8, and takes and gives only
plain data and arrays.
"""

from __future__ import annotations

import hashlib
import importlib
import random
import re
import sys
import time
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

SUCCESS_KEYS = ("is_success", "success")
REWARD, SUCCESS, ENDED = range(3)
"""The columns of a step's results. Success is 1, 0, or -1 if `info` does not say."""


class UnfitError(Exception):
    """The environment is not of a kind that a task can use."""


class Instances:
    """Copies of one environment, one for each row of a batch. Each is made when its row is first used."""

    def __init__(self, environment: str, options: dict[str, Any], reseed: bool, features: list[str] | None) -> None:
        """`features` are the observations that form a row, in order. None stands for all that are no images."""
        self._environment, self._options, self._reseed = environment, options, reseed
        self._envs: list[Any] = []
        self._observations: dict[int, Any] = {}
        self._step_seeds: dict[int, random.Random] = {}
        self._row = 0
        self._add()
        env = self._envs[0]
        self._actions = env.action_space
        if type(self._actions).__name__ != "Box" or self._actions.dtype.kind != "f":
            raise UnfitError(f"its actions are {self._actions}; a skill gives floats, so wrap it to take a Box of them")
        self._low, self._high = (np.ravel(end).astype(float) for end in (self._actions.low, self._actions.high))
        self._paths: dict[str, tuple[str, ...]] = {}
        self._sizes: dict[str, int] = {}
        self._images: dict[str, tuple[int, ...]] = {}
        for path, space in _leaves(env.observation_space, ()):
            name = "_".join(map(str, path)) or "observation"
            if self._paths.setdefault(name, path) != path:
                raise UnfitError(f"two of its observations would both be named '{name}'")
            if space.dtype == np.uint8 and len(space.shape) == 3 and 3 in (space.shape[0], space.shape[2]):
                self._images[name] = space.shape
            elif size := int(np.prod(space.shape)):
                self._sizes[name] = size
        if not (self._sizes or self._images):
            raise UnfitError(f"its observations are {env.observation_space}; expected a Box, or a Dict of them")
        self._columns, self._width = [], 0
        for name in filter(self._sizes.__contains__, self._sizes if features is None else features):
            self._columns.append((name, self._paths[name], slice(self._width, self._width + self._sizes[name])))
            self._width += self._sizes[name]

    def _add(self) -> None:
        import gymnasium

        began = time.perf_counter()
        self._envs.append(gymnasium.make(self._environment, **{"disable_env_checker": True, **self._options}))
        self._seconds_to_make = time.perf_counter() - began

    def describe(self) -> dict[str, Any]:
        """What the environment says of itself."""
        env = self._envs[0]
        return {
            "features": self._sizes,
            "images": {name: list(shape[:2] if shape[2] == 3 else shape[1:]) for name, shape in self._images.items()},
            "low": self._low.tolist(),
            "high": self._high.tolist(),
            "rate": float(env.metadata.get("render_fps") or 0),
            "time_limit": getattr(env.spec, "max_episode_steps", None),
            "seconds_to_make": self._seconds_to_make,
        }

    def reset(self, seeds: list[int]) -> np.ndarray:
        """Starts one row for each seed, and returns their features (n, width)."""
        features = np.empty((len(seeds), self._width))
        for row, seed in enumerate(seeds):
            self._row = row
            if row == len(self._envs):
                self._add()
            if self._reseed:
                self._step_seeds[row] = random.Random(seed)
                _seed_environment(self._envs[row].unwrapped, seed)
                _seed_globals(seed)
            self._observations[row], _ = self._envs[row].reset(seed=seed)
            self._read(row, features[row])
        return features

    def step(self, actions: np.ndarray, rows: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Steps the numbered `rows` of `actions` (n, size). Returns features (n, width) and results (n, 3)."""
        count, space = len(actions), self._actions
        sent = np.minimum(np.maximum(actions, self._low), self._high).astype(space.dtype).reshape(count, *space.shape)
        features, results = np.zeros((count, self._width)), np.zeros((count, 3))
        for row in rows:
            self._row = row
            if self._reseed:
                _seed_globals(self._step_seeds[row].getrandbits(32))
            self._observations[row], reward, terminated, truncated, info = self._envs[row].step(sent[row])
            self._read(row, features[row])
            results[row] = _number(reward), _success(info), bool(terminated or truncated)
        return features, results

    def last_row(self) -> int:
        """The row that was last reset or stepped, which after an exception is the one that raised it."""
        return self._row

    def _read(self, row: int, features: np.ndarray) -> None:
        for name, path, where in self._columns:
            values = np.asarray(self._observed(row, path)).ravel()
            if len(values) != self._sizes[name]:
                raise UnfitError(f"'{name}' has {len(values)} values, and its space says {self._sizes[name]}")
            features[where] = values

    def _observed(self, row: int, path: tuple[str, ...]) -> Any:
        value = self._observations[row]
        for key in path:
            value = value[key]
        return value

    def images(self, name: str, rows: list[int]) -> np.ndarray:
        """The image `name` of the numbered `rows`, (rows, height, width, 3)."""
        found, shape = np.array([self._observed(row, self._paths[name]) for row in rows]), self._images[name]
        if found.shape[1:] != shape or found.dtype != np.uint8:
            raise UnfitError(f"'{name}' is {found.dtype} {found.shape[1:]}, and its space says uint8 {shape}")
        return found if shape[2] == 3 else found.transpose(0, 2, 3, 1)

    def picture(self) -> np.ndarray | None:
        """The environment's own picture of the first row, or else its first image, or None."""
        env = self._envs[0].unwrapped
        if "rgb_array" not in (env.metadata.get("render_modes") or ()):
            return self.images(next(iter(self._images)), [0])[0] if self._images else None
        mode, env.render_mode = env.render_mode, "rgb_array"
        try:
            return np.asarray(env.render(), np.uint8)
        finally:
            env.render_mode = mode

    def software(self, modules: list[str]) -> dict[str, str]:
        """The versions of Gymnasium, of the packages behind `modules` and the environment, and of what those need."""
        classes: list[type] = []
        env = self._envs[0]
        while env is not None:
            classes += type(env).__mro__
            env = vars(env).get("env")
        packages = {name.partition(".")[0] for name in [*modules, *(each.__module__ for each in classes)]}
        own = {each for package in sorted(packages - {"gymnasium"}) for each in _distributions(package)}
        needed = [text for name in own for text in metadata.requires(name) or () if not re.search(r"extra\s*==", text)]
        engines = [name for name in ("mujoco", "box2d") if any(name in each.__module__ for each in classes)]
        names = {"gymnasium", "numpy", *own, *engines, *(re.split(r"[^\w.-]", text)[0] for text in needed)}
        return {re.sub(r"[-_.]+", "-", name).lower(): _version(name) for name in sorted(names)}

    def close(self) -> None:
        while self._envs:
            self._envs.pop().close()


def _leaves(space: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """The spaces of numbers within `space`, each with the keys that lead to it. Text, for one, is left out."""
    if isinstance(getattr(space, "spaces", None), dict):
        for key, inner in space.spaces.items():
            yield from _leaves(inner, (*path, key))
    elif space.shape is not None and space.dtype is not None and space.dtype.kind in "biuf":
        yield path, space


def _number(value: Any) -> float:
    return value if isinstance(value, (float, int)) else float(np.asarray(value).item())


def _success(info: dict[str, Any]) -> int:
    for key in SUCCESS_KEYS:
        if info.get(key) is not None:
            return int(_number(info[key]) > 0)
    return -1


def _seed_globals(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)


def _seed_environment(env: Any, seed: int) -> None:
    """Seeds an environment's own generator, and calls the `seed` method that older ones have."""
    env.np_random = np.random.default_rng(seed)
    if callable(getattr(env, "seed", None)):
        env.seed(seed)


def _distributions(package: str) -> list[str]:
    """The installed distributions that hold a top-level package."""
    file = getattr(sys.modules.get(package), "__file__", None)
    if file is None:
        return []
    top = Path(file).parent if Path(file).stem == "__init__" else Path(file)
    held = re.compile(rf"^{re.escape(top.name)}[/,]", re.MULTILINE)
    beside = metadata.distributions(path=[str(top.parent)])
    return [each.metadata["Name"] for each in beside if held.search(each.read_text("RECORD") or "")]


def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "absent"


_opened: list[Instances] = []


def import_modules(folders: dict[str, str | None]) -> dict[str, str]:
    """In a runtime, imports each module, from its folder if it has one. Returns a hash of each one's code."""
    digests = {}
    for name, folder in folders.items():
        sys.path += [folder] if folder else []
        importlib.import_module(name)
        top = sys.modules[name.partition(".")[0]]
        source = Path(next(iter(getattr(top, "__path__", ())), top.__file__ or ""))
        if folder and source.parent != Path(folder):
            raise ImportError(f"that name imports {top}; give yours another")
        files = sorted(source.rglob("*.py")) if source.is_dir() else [source]
        digests[name] = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]
    return digests


def open_instances(**arguments: Any) -> None:
    """In a runtime, makes the `Instances` that `call` speaks to."""
    _opened.append(Instances(**arguments))


def call(method: str, arguments: list[Any]) -> Any:
    """In a runtime, calls a method of its `Instances`."""
    return getattr(_opened[0], method)(*arguments)
