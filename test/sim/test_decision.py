"""The one function that picks an engine and its kind of world."""

import pytest

from skill_marshal_core.sim.choice import GpuOffer, decide
from skill_marshal_core.sim.native.world import NativeWorld
from skill_marshal_core.sim.worlds import Rows, open_world
from skill_marshal_core.tasks.spec import load_task

PICK = load_task("pick")
TASKS = {
    "shipped": PICK,
    "with options": PICK.changed(options={"table_friction": [0.9, 0.005, 0.0001]}),
    "joint control": PICK.changed(controller={"type": "JOINT_POSITION"}, action_size=8),
}


@pytest.mark.parametrize(
    ("task", "name", "engine", "world"),
    [
        ("shipped", "stock", "stock", "stock"),
        ("shipped", "native", "native", "batched"),
        ("shipped", "warp", "warp", "batched"),
        *(("with options", name, "native", "hosted") for name in ("auto", "native", "warp")),
        *(("joint control", name, "stock", "stock") for name in ("auto", "native", "warp")),
    ],
)
def test_a_task_gets_the_engine_asked_for_or_the_fastest_that_is_exact(task, name, engine, world):
    decision = decide(name, TASKS[task], lambda: pytest.fail("asking a GPU starts its compile"))
    assert (decision.engine, decision.world) == (engine, world)


@pytest.mark.parametrize(("worthwhile", "engine"), [(True, "warp"), (False, "native")])
def test_auto_follows_the_gpus_offer(worthwhile, engine):
    assert decide("auto", PICK, lambda: GpuOffer(worthwhile, "so it said")) == (engine, "batched", "so it said")


def test_a_local_world_follows_the_decision():
    assert [type(open_world(PICK, name)) for name in ("auto", "warp", "stock")] == [NativeWorld, NativeWorld, Rows]
