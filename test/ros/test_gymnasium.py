"""`sim_robot` in Gymnasium, with every node a real process."""

import numpy as np
import pytest

from gym_tasks import allowed, moving, reach
from skill_marshal_core.api.connection import submit
from skill_marshal_core.bench.gymnasium import push_t, untrained
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.governance.changes import Adopt, FirstVersion
from skill_marshal_core.sim.engines import Engines


@pytest.fixture(autouse=True)
def _allow_modules(monkeypatch):
    with allowed(monkeypatch):
        yield


def test_the_robots_episodes_are_the_probes(system):
    pytest.importorskip("gym_pusht")
    pushing = push_t("pixels_agent_pos", 8).changed(goal="agent_pos[0] < 300")
    programs, seeds = [moving(reach(ends=6), 0.625), untrained(pushing)], np.arange(40, 48)
    skills = [
        FirstVersion(skill=f"{each.task.name}/main", content=each.ecms["atomic"].content, label="first", task=each.task)
        for each in programs
    ]
    compositions = [atomic(each.task, each.skill) for each in skills]
    submit(system.library, Adopt(skills=skills, compositions=compositions, actor="founder"))
    for node in ("sim_robot", "scheduler", "version_server"):
        system.start(node)
    system.start("governor", precompute=0, workers=1)
    client = system.client()
    for program in programs:
        with Engines(1) as engines:
            probed = engines.choose("auto", program, len(seeds)).engine.run(program, seeds)
        ran = [client.execute(program.task.name, int(seed)) for seed in seeds]
        assert [(each.outcome == "success", each.steps) for each in ran] == list(
            zip(probed.success, probed.steps, strict=True)
        )
        assert 0 < probed.successes < len(seeds)
