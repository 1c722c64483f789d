import numpy as np
import pytest

from coins import CoinEngine
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.evaluation import probes
from skill_marshal_core.evaluation.probes import Prober
from support import BETTER, shipped_program

SEEDS = np.arange(5)
PROGRAM = shipped_program()


def is_run_again(cache, program=PROGRAM, seeds=SEEDS, name="native"):
    engine = CoinEngine()
    engine.name = name
    assert Prober(engine, name, cache).run(engine, program, seeds).seeds.tolist() == seeds.tolist()
    return bool(engine.asked)


def changed(**changes):
    return Program(PROGRAM.composition.model_copy(update=changes), PROGRAM.ecms)


@pytest.mark.parametrize(
    "change",
    [
        {"program": shipped_program(BETTER)},
        {"program": changed(repeat=2)},
        {"program": changed(task=PROGRAM.task.changed(noise={"action_drop": 0.1}))},
        {"seeds": SEEDS + 1},
        {"name": "stock"},
    ],
    ids=["ecm", "composition", "task", "seeds", "engine"],
)
def test_a_probe_is_reused_until_something_that_it_depends_on_changes(tmp_path, change):
    assert [is_run_again(tmp_path), is_run_again(tmp_path), is_run_again(tmp_path, **change)] == [True, False, True]


def test_other_software_does_not_reuse_it(tmp_path, monkeypatch):
    is_run_again(tmp_path)
    monkeypatch.setattr(probes, "software_of", lambda *_: {"mujoco": "5.0.0"})
    assert is_run_again(tmp_path)


def test_a_damaged_entry_is_run_again(tmp_path):
    is_run_again(tmp_path)
    (entry,) = tmp_path.iterdir()
    entry.write_text(entry.read_text().replace("true", "false", 1))
    assert is_run_again(tmp_path)
