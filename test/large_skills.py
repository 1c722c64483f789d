"""Skills that are large, or pin further files. They fit the release of `small`."""

import json

import numpy as np
import safetensors.numpy

from skill_marshal_core.files import write_file
from skill_marshal_core.schema import digest
from support import linear_ecm


def padded(action, size):
    """The file of a network of about `size` bytes whose every action is `action`."""
    width = int((size / 4) ** 0.5)
    tensors = {}
    for number, shape in enumerate([(width, 1), (width, width), (12, width)]):
        tensors[f"layers.{number}.weight"] = np.zeros(shape, "f4")
        tensors[f"layers.{number}.bias"] = np.full(shape[0], action, "f4")
    contract = {"format": 1, "task": "peg_in_hole", "features": ["d"], "activation": "relu", "output": "linear"}
    return safetensors.numpy.save(tensors, {"skill_marshal": json.dumps(contract)})


def pinning(path, files, action=0.25):
    """Writes a skill that pins `files`, which are contents by name, and returns its path."""
    pinned = {name: {"sha256": digest(content), "size": len(content)} for name, content in files.items()}
    for content in files.values():
        write_file(path.with_name(f"{path.name}.files") / digest(content), content)
    write_file(path, linear_ecm(np.zeros((12, 1)), np.full(12, action), ["d"], format=4, files=pinned).content)
    return path
