"""Tasks and skills for the environment in `gym_simulator/own_gymnasium.py`."""

import contextlib
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.format import parse_ecm
from skill_marshal_core.ecm.save_ecm import encode
from skill_marshal_core.runtimes import setting
from skill_marshal_core.sim import modules
from skill_marshal_core.sim.versions import software
from skill_marshal_core.tasks.spec import load_task

OWN = Path(__file__).parent / "gym_simulator" / "own_gymnasium.py"
REACH = {
    "name": "reach",
    "simulator": "gymnasium",
    "environment": "OwnReach-v0",
    "modules": ["own_gymnasium"],
    "horizon": 20,
    "success": "any",
}


@contextlib.contextmanager
def allowed(monkeypatch):
    """Allows the environments' modules, and lists this interpreter as the runtime `other`."""
    pytest.importorskip("gymnasium", reason="the gymnasium extra is not installed")
    monkeypatch.setenv(modules.VARIABLE, os.pathsep.join([str(OWN), "gym_pusht", "metaworld"]))
    monkeypatch.setenv(setting.VARIABLE, f"other={sys.executable},{os.environ.get(setting.VARIABLE, '')}")
    yield
    software.cache_clear()  # It holds a hash of each of those modules.


def reach(keys=None, **options):
    return load_task({**REACH, "options": options, **(keys or {})})


def mover(gain=1.0, feature="gap"):
    """The file of an ECM that asks for `gain` times the gap, with next to no limit."""
    header = {"task": "reach", "features": [feature], "activation": "relu", "output": "linear"}
    tensors = {"layers.0.weight": gain * np.eye(2), "layers.0.bias": np.zeros(2)}
    tensors |= {"output_min": np.full(2, -1e6), "output_max": np.full(2, 1e6)}
    return encode(header, {name: tensor.astype(np.float32) for name, tensor in tensors.items()})


def moving(task, gain=1.0):
    return Program(atomic(task), {"atomic": parse_ecm(mover(gain, next(iter(task.features))))})
