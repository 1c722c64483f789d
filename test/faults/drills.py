"""The list of faults, and the running of their trials."""

import contextlib
import itertools
import logging
import random
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from faults import crowds, disks, kills, release, trials
from faults.audit import audit
from faults.nodes import NODES
from faults.rig import Rig
from faults.tripwires import STEPS, TRIAL_STEPS

SWAPS = 1000
_SETUPS = {
    "plain": {},
    "small disks": {},
    "real time": {"governor": {"selector": "naive"}, "sim_robot": {"real_time": True}},
    "trial": {
        "governor": {"selector": "naive", "rollout": "trial", "trial_tau": 35, "alpha": 0.5},
        "sim_robot": {"module": "faults.arm"},
    },
}
_LOG = logging.getLogger("faults")


@dataclass
class Drill:
    """A row of the table. A trial is a function that takes the rig, and its other arguments."""

    key: str
    fault: str
    trials: list[tuple]
    setup: str = "plain"
    repeats: int = 1
    losses: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def tries(self):
        return len(self.trials) * self.repeats


def drills(seed):
    rng = random.Random(seed)
    writes = [name for name, step in STEPS.items() if step.process in ("governor", "worker")]

    def killing(victim, name):
        moments = [*STEPS, *(round(rng.uniform(0, 0.1), 3) for _ in range(2))]
        tries = [(kills.kill, victim, moment) for moment in rng.sample(moments, len(moments))]
        return Drill(f"kill-{victim}", f"`kill -9` of {name}", tries)

    def killing_in_a_trial(victim, name):
        """The last steps are tried with a promotion and with a stop, and the others with either."""
        cases = [
            (step, bad) for step in TRIAL_STEPS for bad in ((0, 1) if step.startswith("end") else [rng.randrange(2)])
        ]
        tries = [(trials.kill, victim, *case) for case in rng.sample(cases, len(cases))]
        return Drill(f"trial-{victim}", f"`kill -9` of {name} in a trial", tries, "trial")

    def seeds(count):
        """In a row, so that each kind of damage has its turn."""
        return range(first := rng.randrange(10**6), first + count)

    stored = [
        *((disks.damaged_candidate, step, n) for step in ("acknowledged", "judged") for n in seeds(3)),
        *((disks.damaged_release, "live", number) for number in seeds(3)),
    ]
    return [
        *(killing(node, f"`{node}`") for node in NODES),
        killing("worker", "the probe worker"),
        Drill("upload", "A corrupted ECM is proposed", [(disks.damaged_upload, number) for number in seeds(6)]),
        Drill("stored", "An ECM is corrupted in the library", stored),
        Drill("cached", "An ECM is corrupted in the robot's cache", [(disks.damaged_cache, n) for n in seeds(3)]),
        Drill("rival", "Two governors on one library", [(kills.second_governor, n % 2 == 1) for n in range(6)]),
        Drill("order", "Nodes start in any order", [(kills.start_in_order, o) for o in itertools.permutations(NODES)]),
        Drill("same", "50 proposals at once, for one skill", [(crowds.burst, release.SKILLS[:1] * 50)] * 2),
        Drill("different", "50 proposals at once, for 50 skills", [(crowds.burst, release.SPARES)] * 2),
        Drill(
            "full",
            "The library's disk is full",
            [*((disks.library_fails, disks.full, step) for step in writes), (disks.start_on_a_full_library,)],
            "small disks",
        ),
        Drill(
            "rollback",
            "A rollback while the library's disk is full",
            [(disks.roll_back_on_a_full_library, 3)] * 2,
            "small disks",
            3,
        ),
        Drill(
            "robot-full",
            "The robot's disk is full",
            [(disks.robots_disk_fills, step) for step in ("served", "half fetched")],
            "small disks",
        ),
        Drill(
            "read-only",
            "The library is read-only",
            [*((disks.library_fails, disks.read_only, s) for s in writes), (disks.start_on_a_read_only_library,)],
            "small disks",
        ),
        Drill("swaps", "A swap while episodes run", [(crowds.swaps, SWAPS)], "real time", SWAPS),
        killing_in_a_trial("governor", "`governor`"),
        killing_in_a_trial("scheduler", "`scheduler`"),
        killing_in_a_trial("sim_robot", "the robot's arm"),
    ]


class Bench:
    """Runs trials. They share a system, so each also meets what the others left, until one fails."""

    def __init__(self):
        self._stack = contextlib.ExitStack()
        self._setup = self._folder = self._rig = None

    def run(self, setup, function, *arguments):
        """Does one fault and audits the system. Returns the trial's note, if it has one."""
        try:
            if setup != self._setup:
                self._start(setup)
            note = function(self._rig, *arguments)
            audit(self._rig)
        except Exception:
            for log in sorted(self._folder.glob("*.log")):
                _LOG.error("--- %s\n%s", log.name, log.read_text(errors="replace")[-4000:])
            self.close()
            raise
        return note

    def close(self):
        self._stack.close()
        self._setup = None

    def _start(self, setup):
        self.close()
        folder = self._folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="faults")))
        for name in ("library", "robot") if setup == "small disks" else ():
            self._stack.enter_context(disks.small_disk(folder / name))
        self._rig = self._stack.enter_context(contextlib.closing(Rig(folder, _SETUPS[setup])))
        self._setup = setup
        audit(self._rig)
