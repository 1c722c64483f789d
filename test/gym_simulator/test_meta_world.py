"""Meta-World, in a runtime with its own MuJoCo and NumPy. `make metaworld` installs that, and runs these."""

import pytest
from PIL import Image

from command_line import run
from skill_marshal_core.runtimes.setting import listed_runtimes

pytestmark = pytest.mark.skipif("metaworld" not in listed_runtimes(), reason="run 'make metaworld'")

INIT = ("init", "--module", "metaworld", "--runtime", "metaworld", "--environment", "Meta-World/MT1", "--name", "push")
PUSH = ("--option", "env_name=push-v3", "--horizon", 100)
EXPERT = """import numpy as np


def act(seen):
    hand, puck, goal = (seen["observation"][:, start : start + 3] for start in (0, 4, 36))
    beside = np.linalg.norm((puck - hand)[:, :2], axis=1, keepdims=True)
    holding = (beside < 0.02) & (hand[:, 2:] - puck[:, 2:] < 0.04)
    target = np.where(holding, goal, puck + [0, 0, 1] * np.minimum(0.02 + 2 * beside, 0.15))
    return np.hstack([10 * (target - hand), 0.6 * ((beside < 0.02) & (hand[:, 2:] - puck[:, 2:] < 0.1))])
"""


def test_it_is_refused_until_the_remedy_is_followed(tmp_path):
    for flags, remedy in (((), "'reseed: true'"), (("--reseed",), "'options: {seed: 0}'")):
        code, answer = run(*INIT, tmp_path, *PUSH, *flags)
        assert code == 2 and "does not repeat a start" in str(answer) and remedy in str(answer)
    assert run(*INIT, tmp_path, *PUSH, "--reseed", "--option", "seed=0")[0] == 0


def test_a_distilled_update_is_judged_swapped_in_and_replayed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(*INIT, *PUSH, "--reseed", "--option", "seed=0")[0] == 0
    (tmp_path / "expert.py").write_text(EXPERT)
    distil = ("train", "task.yaml", "--method", "distil", "--expert", "expert.py", "--set", "hidden=[64,64]")
    assert run(*distil, "--rounds", 1, "--episodes", 4, "--updates", 200, "-o", "first.safetensors")[0] == 0
    assert run(*distil, "--rounds", 3, "--episodes", 16, "--updates", 1000, "-o", "better.safetensors")[0] == 0
    assert run("adopt", "first.safetensors", "--skill", "push/main", "--task", "task.yaml")[0] == 0
    assert run("adopt", "composition.yaml")[0] == 0

    code, decision = run("propose", "better.safetensors", "--skill", "push/main", "--wait")
    print(decision["reason"], decision["evidence"]["software"])
    assert (code, decision["verdict"]) == (0, "accept")
    assert decision["evidence"]["software"].keys() >= {"metaworld in metaworld", "mujoco in metaworld"}
    code, replay = run("replay", "-o", "film.gif", "--height", 96)
    assert (code, replay["new"]) == (0, "success") and Image.open("film.gif").n_frames > 2
    assert run("check", "first.safetensors", "--skill", "push/main")[0] == 1
