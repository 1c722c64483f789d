import os

import numpy as np
import pytest

import command_line
from skill_marshal_core.ecm.format import load_ecm
from skill_marshal_core.policies.policy import Policy


@pytest.fixture
def run_import(tmp_path):
    """Runs `skill-marshal import` for `pick`. Gives the ECM and the report, or the message if it must be refused."""

    def run(file, *flags, features="robot0_eef_pos,cube_pos", refused=False):
        out = tmp_path / "out.safetensors"
        out.unlink(missing_ok=True)
        code, report = command_line.run("import", file, "--task", "pick", "--features", features, "-o", out, *flags)
        assert (code, out.exists()) == ((2, False) if refused else (0, True)), report
        return report["message"] if refused else (load_ecm(out), report)

    return run


@pytest.fixture
def play():
    """An ECM's actions (steps, actions) over one phase, with these inputs (steps, inputs)."""

    def run(ecm, inputs):
        policy, actions = Policy(ecm, np.arange(ecm.input_size)).start(), np.zeros((len(inputs), 1, ecm.action_size))
        for row, action in zip(np.array(inputs, float), actions, strict=True):
            policy.act(row[None], np.ones(1, bool), action)
        return actions[:, 0]

    return run


class Trap:
    """Unpickling it makes a folder."""

    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)

    @property
    def sprung(self):
        return self.folder.exists()


@pytest.fixture
def trap(tmp_path):
    return Trap(tmp_path / "sprung")
