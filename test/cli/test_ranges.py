import numpy as np

from command_line import run
from skill_marshal_core.bridge.ranges import load_ranges
from skill_marshal_core.sim.native.world import NativeWorld
from support import shipped_program


def test_the_recorded_ranges_hold_what_the_skills_read_and_the_shipped_ones_still_fit(tmp_path):
    assert run("adopt", "--shipped")[0] == run("ranges", "pick", "--episodes", 3, "-o", tmp_path / "r.yaml")[0] == 0
    program, recorded = shipped_program(composition="pick"), load_ranges(str(tmp_path / "r.yaml"))
    assert recorded.features.keys() == program.features_read
    start = program.task.layout.split(NativeWorld(program.task).reset(np.array([2])).features)
    assert not recorded.strays({name: values[0] for name, values in start.items()}, margin=0)
    for side in ("low", "high"):
        seen = {name: np.array(getattr(each, side)) for name, each in recorded.features.items()}
        assert not load_ranges("pick").strays(seen, margin=0.2)
