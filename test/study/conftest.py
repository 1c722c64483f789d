import itertools

import pytest

from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.study.analysis import analyze


@pytest.fixture
def table():
    """Gives the lines of an outcomes file in which a cell succeeds on its first seeds.

    `alone` has each phase's counts by version. A composition succeeds as often as its weakest ECM.
    """

    def lines(alone, episodes=10, task="toy", reward=lambda version, success: 0.5 + success):
        found = ["task,experiment,primary,alternative,phases,episode_seed,success,reward"]

        def add(experiment, old, new, phase, count):
            for seed in range(episodes):
                success = int(seed < count)
                found.append(f"{task},{experiment},{old},{new},{phase},{seed},{success},{reward(new, success)}")

        for phase, counts in alone.items():
            for version, count in counts.items():
                add("atomic", version, version, phase, count)
            for old, new in itertools.product(counts, counts):
                add("paired", old, new, phase, min(alone[each][new if each == phase else old] for each in alone))
        return found

    return lines


@pytest.fixture
def analyzed(tmp_path):
    """Gives the analysis of some lines, or of a file's bytes."""

    def run(content, draws=0):
        path = tmp_path / "outcomes.csv"
        path.write_bytes(content if isinstance(content, bytes) else "\n".join(content).encode())
        return analyze([path], Settings(), draws)

    return run
