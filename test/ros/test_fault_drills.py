"""A sample of the drills. `make faults` runs them all."""

import contextlib
import sqlite3

import pytest

from faults import crowds, disks, kills, release, trials
from faults.audit import audit
from faults.drills import Bench
from faults.nodes import NODES
from faults.rig import Loss
from support import needs_isolation

pytestmark = needs_isolation

SAMPLE = {
    "kill governor": (kills.kill, "governor", "verdict being stored"),
    "kill worker": (kills.kill, "worker", "half probed"),
    "kill version_server": (kills.kill, "version_server", "served"),
    "kill scheduler": (kills.kill, "scheduler", "half fetched"),
    "kill sim_robot": (kills.kill, "sim_robot", "cached"),
    "corrupted ECM": (disks.damaged_candidate, "judged", 0),
    "two governors": (kills.second_governor, False),
    "reverse order": (kills.start_in_order, NODES[::-1]),
    "full disk": (disks.library_fails, disks.full, "verdict published"),
    "rollback on a full disk": (disks.roll_back_on_a_full_library, 1),
    "read-only": (disks.library_fails, disks.read_only, "being made live"),
    "50 at once": (crowds.burst, release.SKILLS * 25),
    "swaps": (crowds.swaps, 10),
}


@pytest.fixture(scope="module")
def bench():
    with contextlib.closing(Bench()) as bench:
        yield bench


@pytest.mark.parametrize("trial", SAMPLE.values(), ids=SAMPLE)
def test_nothing_is_lost(bench, trial):
    bench.run("small disks", *trial)


@pytest.mark.parametrize(
    "case", [("governor", "end stored", 0), ("scheduler", "episode ended", 1), ("sim_robot", "turn stored", 0)], ids=str
)
def test_nothing_of_a_trial_is_lost(bench, case):
    bench.run("trial", trials.kill, *case)


def test_the_audit_sees_a_loss(bench):
    def forget_a_verdict(rig):
        rig.propose()
        audit(rig)
        with contextlib.closing(sqlite3.connect(rig.nodes.library / "ledger.sqlite", 60)) as ledger, ledger:
            ledger.execute("DELETE FROM decisions WHERE proposal_id = ?", rig.acknowledged[-1:])

    with pytest.raises(Loss, match="the history has changed"):
        bench.run("small disks", forget_a_verdict)
