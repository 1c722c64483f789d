"""ECM files, drivers and waits for the tests."""

import fcntl
import json
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.ecm.format import load_ecm, parse_ecm
from skill_marshal_core.errors import MarshalError
from skill_marshal_core.files import shipped_skill
from skill_marshal_core.tasks.driver import Turn

REACH = "peg_in_hole/reach"
FIRST = shipped_skill(REACH)
BETTER, WORSE, OTHER_SIDE = (shipped_skill(f"demo/{name}") for name in ("better", "worse", "other_side"))
PUBLISHED = Path(__file__).parents[2] / "shared" / "data" / "published_t6.csv"

needs_published = pytest.mark.skipif(not PUBLISHED.is_file(), reason="the authors' episodes are not in ../shared")


def _has_loopback_only():
    """A new namespace may list tunnel devices, but they are down."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
        names = [name for _, name in socket.if_nameindex() if name != "lo"]
        requests = (struct.pack("16s24x", name.encode()) for name in names)
        return not any(fcntl.ioctl(handle, 0x8913, request)[16] & 1 for request in requests)  # SIOCGIFFLAGS, IFF_UP


needs_isolation = pytest.mark.skipif(
    sys.platform != "linux" or not _has_loopback_only(),
    reason="needs a loopback-only network namespace: run it through scripts/isolated",
)


def edited(path, change=None, **header):
    """The bytes of an ECM file, after `change(tensors)` and with some header keys replaced."""
    tensors = safetensors.numpy.load_file(path)
    if change:
        change(tensors)
    contract = {**load_ecm(path).contract.model_dump(mode="json"), **header}
    return safetensors.numpy.save(tensors, {"skill_marshal": json.dumps(contract)})


def gentler(factor):
    """`better` with smaller actions."""

    def shrink(tensors):
        tensors["layers.2.weight"] *= factor
        tensors["layers.2.bias"] *= factor

    return edited(BETTER, shrink, label="gentle")


def near_first(folder):
    """A file in `folder` that acts as the first `reach` does, so that with no tolerance its probe never ends."""
    (folder / "near").write_bytes(edited(FIRST, lambda tensors: tensors["layers.2.bias"].__iadd__(1e-6)))
    return folder / "near"


def overflowing():
    """Finite weights whose products are not."""

    def inflate(tensors):
        for name in ("layers.0.weight", "layers.1.weight"):
            tensors[name] *= np.float32(1e30)

    return edited(BETTER, inflate, label="overflowing")


def with_nan():
    return edited(BETTER, lambda tensors: tensors["layers.1.weight"].__setitem__((0, 0), np.nan))


def linear_ecm(weight, bias, features, task="peg_in_hole", **header):
    contract = {"format": 1, "task": task, "features": features, "activation": "relu", "output": "linear", **header}
    tensors = {"layers.0.weight": np.float32(weight), "layers.0.bias": np.float32(bias)}
    return parse_ecm(safetensors.numpy.save(tensors, {"skill_marshal": json.dumps(contract)}))


def shipped_program(reach=FIRST, composition="peg_in_hole"):
    composition = load_composition(composition)
    ecms = {skill: load_ecm(shipped_skill(skill)) for skill in composition.skills}
    return Program(composition, {**ecms, REACH: parse_ecm(reach) if isinstance(reach, bytes) else load_ecm(reach)})


class Flailing:
    """Drives with random actions, some beyond the range that engines clip to. `steer(features, actions)` edits them."""

    def __init__(self, task, steer=lambda features, actions: actions):
        self.task, self.steer = task, steer

    def start(self, seeds, like):
        self.rng = np.random.default_rng(seeds)
        return self

    def act(self, features, active):
        actions, never = self.rng.uniform(-1.2, 1.2, (len(active), self.task.action_size)), np.zeros_like(active)
        return Turn(self.steer(self.task.layout.split(features), actions), never, never, np.zeros(len(active), int))


def untar(archive, folder):
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)


def refusal(code, function, *args, **kwargs):
    """The message of the error that a call must raise."""
    with pytest.raises(MarshalError) as caught:
        function(*args, **kwargs)
    assert caught.value.code == code, caught.value.message
    return caught.value.message


def eventually(find, timeout=300):
    deadline = time.monotonic() + timeout
    while not (found := find()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found
