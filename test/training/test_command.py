"""`skill-marshal train`, as a user types it."""

from pathlib import Path

import pytest

from command_line import run
from skill_marshal_core.ecm.format import load_ecm
from skill_marshal_core.study.spec import load_study
from small import adopt_pair, constant
from support import BETTER

SAC = ("--steps", 20, "--episodes", 1, "--set", "episode_steps=10", "--set", "hidden=[4]", "--set", "batch=4")
DISTIL = ("--method", "distil", "--rounds", 1, "--episodes", 1, "--updates", 2)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_folder_gets_every_phase_for_the_papers_seeds_and_a_study_of_them(tmp_path):
    code, made = run("train", "peg_in_hole", "-o", "versions", *SAC)
    assert (code, len(made["ecms"]), len({each["id"] for each in made["ecms"]})) == (0, 16, 16)
    study = load_study(Path("versions/study.yaml"), tmp_path / "library")
    assert (list(study.ecms), study.varied) == (["42", "7", "123", "2024"], ["reach", "grasp", "lift", "place"])
    own = study.ecms["7"]
    assert own["grasp"].contract.provenance["after"] == {"peg_in_hole/reach": own["reach"].id}
    assert not list(tmp_path.rglob("*checkpoint*"))


def test_the_study_of_a_deployed_composition_has_the_librarys_other_skills(tmp_path):
    adopt_pair(tmp_path / "library")
    assert run("train", "pair", "--phase", "two", "--seed", 1, "--seed", 2, "-o", "versions", *SAC)[0] == 0
    study = load_study(Path("versions/study.yaml"), tmp_path / "library")
    assert (study.varied, study.ecms["1"]["one"].content) == (["two"], constant(0))


def test_a_file_is_replaced_only_when_asked():
    assert run("train", "pick", "-o", "a.safetensors", *DISTIL)[0] == 0
    first = load_ecm("a.safetensors").id
    code, error = run("train", "pick", "-o", "a.safetensors", *DISTIL, "--seed", 1)
    assert (code, load_ecm("a.safetensors").id) == (2, first) and "--force" in error["message"]
    assert run("train", "pick", "-o", "a.safetensors", *DISTIL, "--seed", 1, "--force")[0] == 0
    assert load_ecm("a.safetensors").id != first


def test_a_script_of_the_users_teaches_and_gives_the_features():
    Path("mine.py").write_text("import numpy\ndef go(seen): return numpy.tile(seen['cube_pos'][:, :1], 7)\n")
    code, made = run("train", "pick", "-o", "a.safetensors", *DISTIL, "--expert", "mine.py:go")
    assert (code, made["ecms"][0]["provenance"]["expert"]) == (0, "mine.py:go")
    assert load_ecm("a.safetensors").contract.features == ("cube_pos",)


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("def act(seen): return seen['cube_pos']", "gave shape (1, 3)"),
        ("def act(seen): return seen['cube_position']", "did you mean 'cube_pos'"),
        ("def act(seen): return seen['robot0_joint_pos'] * float('nan')", "gave NaN"),
        ("def other(seen): pass", "unknown function 'act'"),
        ("def act(seen)", "SyntaxError"),
    ],
)
def test_a_faulty_script_is_named(script, said):
    Path("mine.py").write_text(script)
    code, error = run("train", "pick", "-o", "a.safetensors", *DISTIL, "--expert", "mine.py")
    assert code == 2 and "mine.py" in error["message"] and said in error["message"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (("--method", "ppo"), "valid choices: sac, distil"),
        (("--phase", "raech"), "did you mean 'reach'"),
        (("--features", "d,cube_pos"), "unknown feature 'cube_pos'"),
        (("--seed", 1, "--seed", 2), "give a folder"),
        (("--seed", -1), "seed: input should be greater"),
        (("--rounds", 2), "unknown key 'rounds'"),
        (("--set", "hidden"), "NAME=VALUE"),
        (("--set", "seed=1"), "--seed"),
        (("--expert", "mine.py"), "only for the method 'distil'"),
        (("--from", BETTER, "--features", "d"), "keeps the ECM's layers and its features"),
        (("--engine", "fast"), "unknown engine"),
        (("-o", BETTER / "a.safetensors"), "cannot write"),
    ],
)
def test_bad_input_is_named_before_any_training(arguments, said, tmp_path):
    code, error = run("train", "peg_in_hole", "-o", "a.safetensors", *arguments)
    assert code == 2 and said in error["message"]
    assert not list(tmp_path.glob("a.*"))
