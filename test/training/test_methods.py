"""SAC and distillation, on real simulations with small networks."""

import numpy as np
import pytest
import torch

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic, load_composition
from skill_marshal_core.ecm.format import load_ecm
from skill_marshal_core.errors import Code
from skill_marshal_core.files import shipped_skill
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.tasks.spec import load_task
from skill_marshal_core.training.job import Job
from skill_marshal_core.training.network import Network
from skill_marshal_core.training.workbench import episode_seeds, open_workbench
from support import BETTER, FIRST, REACH, refusal

PEG = load_task("peg_in_hole")
SEEDS = np.arange(8)
BRIEF = {
    "sac": {"steps": 90, "episodes": 2, "episode_steps": 15, "warm_up": 2, "hidden": [8], "batch": 16},
    "distil": {"rounds": 3, "episodes": 1, "updates": 5, "hidden": [8], "batch": 16},
}


@pytest.fixture(scope="module")
def bench():
    with open_workbench(PEG) as bench:
        yield bench


def alone(ecm, task=PEG):
    return Program(atomic(task), {"atomic": ecm})


def actions(ecm, features, task=PEG):
    return alone(ecm, task).start(SEEDS, features).act(features, np.ones(len(features), bool)).actions


def test_sac_learns_to_raise_the_reward(bench):
    task = PEG.changed(horizon=12)
    settings = {"steps": 2400, "episodes": 20, "hidden": [32, 32], "batch": 128, "warm_up": 50, "update_ratio": 0.2}
    job = Job(atomic(task), "sac", features=("object-state",), settings={**settings, "discount": 0.7})
    torch.manual_seed(0)
    untrained = [Network(task, ["object-state"], [32, 32]).export("untrained", {}) for _ in range(8)]
    *before, after = (
        rollout(bench.world, alone(ecm, task), SEEDS).reward.mean() / 12
        for ecm in (*untrained, job.run(42, "learned", bench)["atomic"])
    )
    assert after > np.mean(before) + 0.05


def test_a_distilled_network_solves_the_task_and_records_how_it_was_made(bench):
    job = Job(atomic(PEG), "distil", settings={"rounds": 3, "episodes": 8, "updates": 300, "batch": 256})
    ecm = job.run(3, "mine", bench)["atomic"]
    assert rollout(bench.world, alone(ecm), SEEDS[:4]).successes >= 3
    assert (ecm.contract.label, ecm.contract.features) == ("mine", ("hole_quat", "peg_to_hole", "peg_quat"))
    made = ecm.contract.provenance
    assert (made["method"], made["seed"], made["rounds"]) == ("dagger", 3, 3)
    assert (made["expert"], made["engine"]) == ("shipped", "native")


@pytest.mark.parametrize("method", BRIEF)
def test_an_interrupted_run_resumes_to_the_same_bits(bench, tmp_path, method):
    job = Job(atomic(PEG.changed(horizon=20)), method, settings=BRIEF[method])
    straight, reports = job.run(7, "x", bench)["atomic"], []

    def stop_at_the_second(*report):
        reports.append(report)
        if len(reports) == 2:
            raise KeyboardInterrupt

    kept = bench.keeping(tmp_path / "run", stop_at_the_second)
    with pytest.raises(KeyboardInterrupt):
        job.run(7, "x", kept)
    assert "other settings" in refusal(Code.ALREADY_EXISTS, job.run, 8, "x", kept)
    assert job.run(7, "x", kept)["atomic"].id == straight.id
    assert len(reports) == 3
    assert not np.array_equal(job.run(8, "x", bench)["atomic"].layers[0][0], straight.layers[0][0])
    for file in tmp_path.iterdir():
        file.write_bytes(file.read_bytes()[:100])
    assert "is no checkpoint" in refusal(Code.BAD_FILE, job.run, 7, "x", kept)


@pytest.mark.parametrize("method", BRIEF)
@pytest.mark.parametrize(("task", "file"), [("peg_in_hole", BETTER), ("pick", shipped_skill("pick/lift"))])
def test_fine_tuning_starts_from_the_ecm_and_names_it(method, task, file):
    task, parent = load_task(task).changed(horizon=20), load_ecm(file)
    settings = {**BRIEF[method], "learning_rate": 1e-6}
    del settings["hidden"]
    with open_workbench(task) as bench:
        child = Job(atomic(task), method, settings=settings, start=parent).run(1, "tuned", bench)["atomic"]
        features = bench.world.reset(SEEDS).features
    assert 0 < np.abs(actions(child, features, task) - actions(parent, features, task)).max() < 0.02
    assert child.contract.provenance["fine_tuned_from"] == parent.id


def test_a_later_phase_learns_from_the_hand_overs_of_the_earlier_ones(bench, monkeypatch):
    sent, step = [], bench.world.step
    monkeypatch.setattr(bench.world, "step", lambda *given: sent.append(given[0].copy()) or step(*given))
    first, reset, starts = load_ecm(FIRST), bench.world.reset, []
    monkeypatch.setattr(bench.world, "reset", lambda seeds: starts.append(reset(seeds)) or starts[-1])
    job = Job(
        load_composition("peg_in_hole"), "sac", ("grasp",), settings=BRIEF["sac"], incumbent={REACH: first}.__getitem__
    )
    (skill, ecm), *rest = job.run(42, "x", bench).items()
    assert (skill, rest, ecm.contract.provenance["after"]) == ("peg_in_hole/grasp", [], {REACH: first.id})
    led = actions(first, np.repeat(starts[0].features, 4, axis=0))[::4]
    assert np.array_equal(sent[0][1], led[1]) and not np.allclose(sent[0][0], led[0])


@pytest.mark.parametrize("method", BRIEF)
def test_a_skill_for_variable_gains_gives_gains_in_their_range(method, tmp_path):
    controller = {"options": {"impedance_mode": "variable_kp", "kp_limits": [100, 200]}}
    task = load_task({"base": "pick", "horizon": 15, "controller": controller})
    expert = tmp_path / "expert.py"
    expert.write_text("def act(seen):\n    return seen['cube_pos'][:, :1] * 0 + [[180] * 6 + [0.5] * 7]\n")
    taught = {"expert": str(expert), "settings": {**BRIEF[method], "updates": 200}} if method == "distil" else {}
    job = Job(atomic(task), method, features=("cube_pos",), **{"settings": BRIEF[method], **taught})
    with open_workbench(task) as own:
        ecm = job.run(0, "stiff", own)["atomic"]
        gains = actions(ecm, own.world.reset(episode_seeds(0, 0, 1)).features, task)[0, :6]
    assert gains == pytest.approx(180, abs=5) if taught else ((gains > 100) & (gains < 200)).all()
    assert Network.resume(task, ecm).export("again", {}).output_max.tolist() == [200] * 6 + [1] * 7
