"""`kill -9`, two governors, and the order of starting."""

import os
import shutil
import signal
import time

from faults import tripwires
from faults.audit import wait_for_verdicts
from faults.nodes import NODES
from faults.rig import answer, require, until

_BEFORE_THE_REPLY = list(tripwires.STEPS)[: list(tripwires.STEPS).index("acknowledged")]


def kill(rig, victim, step):
    """`step` is a name, or seconds after the proposal is sent. A node of the robot's is killed in mid-episode."""
    if victim == "worker" and rig.nodes.pid("worker") is None:
        rig.propose()
        until("there is a worker", lambda: rig.nodes.pid("worker"))
        wait_for_verdicts(rig)
    if isinstance(step, str):
        reply = rig.propose_up_to(step)
        if step not in _BEFORE_THE_REPLY:
            answer(reply)
    if victim in ("scheduler", "sim_robot"):
        until("an episode is under way", rig.begin_episode)
    if not isinstance(step, str):
        reply = rig.offer()
        time.sleep(step)
    if victim == "worker":
        os.kill(rig.nodes.pid("worker"), signal.SIGKILL)
    else:
        rig.stop(victim)
    if isinstance(step, str):
        tripwires.release(rig.folder)
    if victim != "governor":
        answer(reply)


def second_governor(rig, together):
    """It starts while the first runs, or `together` with it."""
    if together:
        rig.stop("governor", signal.SIGINT)
        rig.launch("governor")
    rig.launch("governor", "rival")
    processes = rig.nodes.processes
    loser = until(
        "a governor gives way", lambda: [name for name in ("rival", "governor") if not processes[name].is_alive()]
    )[0]
    status = processes.pop(loser).exitcode
    require(status == 2 and "already governs" in rig.nodes.log(loser), f"a governor left with status {status}")
    require(together or loser == "rival", "the newcomer drove out the governor")
    processes["governor"] = processes.pop("rival" if loser == "governor" else "governor")
    require(not rig.propose().code, "the governor that stayed takes no proposal")


def start_in_order(rig, order):
    """Each node starts once the one before it answers, and the robot has no cached release."""
    for node in NODES:
        rig.stop(node, signal.SIGINT)
    (rig.nodes.cache / "release.json").unlink()
    shutil.rmtree(rig.nodes.cache / "objects")
    for node in order:
        rig.start(node)
        if node == "governor":
            require(not rig.propose().code, "the governor takes no proposal")
