"""Reads the statistics that a policy's observations were normalised with."""

from __future__ import annotations

import io
from pathlib import Path

import numpy as np

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import read_file

_MAX_BYTES = 16 << 20
_FORM = "write it with numpy.savez(path, mean=..., std=..., clip=...), where clip is optional"


def read_statistics(path: Path, width: int) -> dict[str, np.ndarray]:
    """An ECM's `input_*` vectors, each (width,), from an .npz file."""

    def refusal(cause: str) -> MarshalError:
        return MarshalError(Code.BAD_FILE, f"{path} {cause}; {_FORM}")

    content = read_file(path, _MAX_BYTES)
    if content.startswith(b"\x80"):
        raise refusal(
            "is a pickle, which is never loaded (save_ecm takes a VecNormalize: see 'skill-marshal exporter')"
        )
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as file:
            if sum(member.file_size for member in file.zip.infolist()) > _MAX_BYTES:
                raise ValueError
            given = {name: file[name].astype(float).ravel() for name in file}
    except Exception:
        raise refusal(f"is no .npz file of numbers, of up to {_MAX_BYTES:,} bytes") from None
    if given.keys() - {"clip"} != {"mean", "std"}:
        raise refusal(f"holds {', '.join(given) or 'nothing'}")
    for name, vector in given.items():
        if len(vector) != width and (name != "clip" or len(vector) != 1):
            raise refusal(f"has {len(vector)} values in {name}, but the features give {width}")
        if not np.isfinite(vector).all() or (name != "mean" and (vector <= 0).any()):
            raise refusal(f"has a {name} that is not finite{'' if name == 'mean' else ' and above zero'}")
    dtype = np.float64 if "clip" in given else np.float32  # What the ECM's format then keeps.
    return {f"input_{name}": np.broadcast_to(vector, width).astype(dtype) for name, vector in given.items()}
