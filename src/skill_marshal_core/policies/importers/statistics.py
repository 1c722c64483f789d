"""Reads the statistics that a policy's observations were normalised with: an .npz file, or a saved VecNormalize."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from skill_marshal_core.ecm.tensors import GRAPH_TENSOR
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import read_file
from skill_marshal_core.policies.importers.pickles import as_array, read_pickle
from skill_marshal_core.policies.importers.source import Request, Source

_MAX_BYTES = 16 << 20
_NO_CLIP = float(np.finfo(np.float32).max)
_FORM = (
    "give the file that VecNormalize saved, or numpy.savez(path, mean=..., std=..., clip=...), with std as "
    "sqrt(var + epsilon) and clip optional"
)
_SAVED_APART = re.compile(r"(?i)(vec_?norm|obs_rms).*\.pkl$|(state|observation)_preprocessor.*\.pt$|^policy_preproc")


def statistics_beside(policy: Path) -> list[str]:
    """The files near a policy whose names say that they hold a normaliser."""
    folder = policy.expanduser().parent
    runs = {folder / model.stem for model in (policy, *folder.glob("*.zip"))}
    runs |= {config.parent for config in folder.glob("*/config.yml")}
    paths = [path for each in (folder, *runs) for path in each.glob("*")]
    return sorted(str(path.relative_to(folder)) for path in paths if _SAVED_APART.search(path.name))


def normalise(observations: np.ndarray, statistics: Mapping[str, np.ndarray]) -> np.ndarray:
    """What a network sees of `observations`, given an ECM's `input_*` vectors."""
    mean, std = statistics.get("input_mean", 0), statistics.get("input_std", 1)
    clip = statistics.get("input_clip", np.inf)
    return np.clip((observations - mean) / std, -clip, clip)


def add_statistics(source: Source, request: Request, path: Path) -> Source:
    """The `source` with the statistics in the file at `path`, in place of any of its own."""
    keys = {key: sum(request.features[name] for name in names) for key, names in source.inputs.items()}
    history = 1 if GRAPH_TENSOR in source.tensors else request.options.history or 1
    statistics = read_statistics(path, request.width, history, keys)
    order = [name for names in source.inputs.values() for name in names]
    if order not in ([], list(request.features)) and path.suffix == ".npz":
        cause = f"the vectors in {path} must be in the policy's order, {','.join(order)}"
        if request.options.input:
            raise request.refusal(f"{cause}; list --features in that order too", Code.BAD_PARAMETER)
        source = replace(source, notes=[*source.notes, cause])
    return replace(source, statistics=statistics)


def read_statistics(
    path: Path, width: int, history: int = 1, keys: Mapping[str, int] | None = None
) -> dict[str, np.ndarray]:
    """An ECM's `input_*` vectors from a file. There are none for a VecNormalize that left observations alone.

    Args:
        width: The values in one observation. A vector has that many, or `history` times as many.
        keys: The size of each key of a Dict observation, in the policy's order.
    """
    content = read_file(path, _MAX_BYTES)
    try:
        given = _read_vec_normalize(content, keys or {}) if content.startswith(b"\x80") else _read_npz(content)
        return as_statistics(given, width, history) if given else {}
    except ValueError as error:
        raise MarshalError(Code.BAD_FILE, f"{path} {error}; {_FORM}") from None


def as_statistics(given: Mapping[str, np.ndarray], width: int, history: int) -> dict[str, np.ndarray]:
    """An ECM's `input_*` vectors for a `mean`, a `std` and perhaps a `clip`. Raises `ValueError` with the fault."""
    size = width * history if given["mean"].size == width * history else width
    for name, vector in given.items():
        if vector.size != size and (name != "clip" or vector.size != 1):
            raise ValueError(f"has {vector.size} values in {name}, but the features give {size}")
        if not np.isfinite(vector).all() or (name != "mean" and (vector <= 0).any()):
            raise ValueError(f"has a {name} that is not finite{'' if name == 'mean' else ' and above zero'}")
    dtype = np.float64 if "clip" in given else np.float32  # What the ECM's format then keeps.
    return {f"input_{name}": np.broadcast_to(vector.ravel(), size).astype(dtype) for name, vector in given.items()}


def _read_npz(content: bytes) -> dict[str, np.ndarray]:
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as file:
            if sum(member.file_size for member in file.zip.infolist()) > _MAX_BYTES:
                raise ValueError
            given = {name: file[name].astype(float) for name in file}
    except Exception:
        raise ValueError(f"is no .npz file of numbers, of up to {_MAX_BYTES:,} bytes") from None
    if given.keys() - {"clip"} != {"mean", "std"}:
        raise ValueError(f"holds {', '.join(given) or 'nothing'}")
    return given


def _read_vec_normalize(content: bytes, keys: Mapping[str, int]) -> dict[str, np.ndarray]:
    try:
        saved = read_pickle(content)
        if saved.name != "stable_baselines3.common.vec_env.vec_normalize.VecNormalize":
            raise TypeError
        if not saved.state["norm_obs"]:
            return {}
        epsilon, clip = (float(as_array(saved.state[name])) for name in ("epsilon", "clip_obs"))
        running = saved.state["obs_rms"]
        blocks = {}
        for key, moments in running.items() if isinstance(running, dict) else [(None, running)]:
            mean, variance = (as_array(moments.state[name]).ravel() for name in ("mean", "var"))
            blocks[key] = np.array([mean, np.sqrt(variance + epsilon), np.full(len(mean), min(clip, _NO_CLIP))])
    except Exception:
        raise ValueError("is a pickle, which is never run, and holds no plain VecNormalize") from None
    if None not in blocks:
        if any(keys.get(str(key)) != block.shape[1] for key, block in blocks.items()):
            found = ", ".join(f"{key} {block.shape[1]}" for key, block in blocks.items())
            raise ValueError(f"normalises the keys {found}, which are not the policy's")
        blocks = {key: blocks.get(key, np.tile([[0], [1], [_NO_CLIP]], size)) for key, size in keys.items()}
    return dict(zip(("mean", "std", "clip"), np.hstack(list(blocks.values())), strict=True))
