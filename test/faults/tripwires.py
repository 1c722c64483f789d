"""Holds a process at a named step, by wrapping a function from outside. The product knows nothing of it."""

import functools
import pkgutil
import time
from typing import NamedTuple

_WRITER = "skill_marshal_core.governance.writer:LibraryWriter"
_LEDGER = "skill_marshal_core.library.ledger:Ledger"
_OBJECTS = "skill_marshal_core.library.objects:ObjectStore"
_CACHE = "skill_marshal_core.robot.cache:ReleaseCache"
_PAIRING = "skill_marshal_core.fleet.pairing"
_FLEET_WRITER = "skill_marshal_core.fleet.monitored_writer"


class Step(NamedTuple):
    process: str
    when: str
    owner: str
    function: str


STEPS = {
    "checked": Step("governor", "before", _OBJECTS, "put"),
    "file stored": Step("governor", "after", _OBJECTS, "put"),
    "being queued": Step("governor", "after", _LEDGER, "save_proposal"),
    "queued": Step("governor", "after", _WRITER, "propose"),
    "acknowledged": Step("governor", "before", _WRITER, "open_case"),
    "attempt opened": Step("governor", "after", _WRITER, "open_case"),
    "half probed": Step("worker", "after", "skill_marshal_core.evaluation.probes:Prober", "run"),
    "judged": Step("governor", "before", _WRITER, "conclude"),
    "verdict being stored": Step("governor", "after", _LEDGER, "add_release"),
    "verdict stored": Step("governor", "before", _WRITER, "_announce"),
    "verdict published": Step("governor", "after", _WRITER, "_announce"),
    "being made live": Step("governor", "after", _LEDGER, "mark_live"),
    "live": Step("version_server", "before", "skill_marshal_ros.version_server", "release_message"),
    "served": Step("scheduler", "before", _CACHE, "install"),
    "half fetched": Step("scheduler", "after", _OBJECTS, "put"),
    "cached": Step("scheduler", "after", _CACHE, "install"),
}
"""From proposal to activation, in order. Those named "being" lie inside a transaction."""

TRIAL_STEPS = {
    "start being stored": Step("governor", "after", "skill_marshal_core.governance.trials", "start"),
    "start stored": STEPS["verdict stored"],
    "start published": STEPS["verdict published"],
    "trial in force": STEPS["live"],
    "trial served": Step("scheduler", "before", _CACHE, "load_beside"),
    "candidate loaded": Step("scheduler", "after", _CACHE, "load_beside"),
    "turn being stored": Step("governor", "after", _PAIRING, "give_turn"),
    "turn stored": Step("governor", "after", f"{_FLEET_WRITER}:MonitoredWriter", "give_turn"),
    "episode ended": Step("scheduler", "before", "skill_marshal_core.robot.outbox:Outbox", "add"),
    "episode in the outbox": Step("scheduler", "after", "skill_marshal_core.robot.outbox:Outbox", "add"),
    "outcome being stored": Step("governor", "after", _PAIRING, "note_ending"),
    "outcome stored": Step("governor", "before", f"{_FLEET_WRITER}:MonitoredWriter", "_try_to_follow_trials"),
    "end being stored": Step("governor", "after", _FLEET_WRITER, "conclude_trial"),
    "end stored": STEPS["verdict stored"],
    "end published": STEPS["verdict published"],
}
"""From an accept to its promotion or its stop."""


def lay(folder, process):
    """Wraps the functions of this process's steps."""
    for name, step in (STEPS | TRIAL_STEPS).items():
        if step.process == process:
            owner = pkgutil.resolve_name(step.owner)
            wrapper = _wrapped(getattr(owner, step.function), folder / f"{name}.armed", step.when)
            setattr(owner, step.function, wrapper)


def arm(folder, step):
    """The next call that comes to `step` is held there, until `release`."""
    (folder / f"{step}.armed").touch()


def is_held(folder):
    return (folder / "held").exists()


def release(folder):
    (folder / "held").unlink()


def _wrapped(function, armed, when):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        if when == "before":
            _hold_if(armed)
        result = function(*args, **kwargs)
        if when == "after":
            _hold_if(armed)
        return result

    return wrapper


def _hold_if(armed):
    try:
        armed.rename(armed.with_name("held"))
    except FileNotFoundError:
        return
    while is_held(armed.parent):
        time.sleep(0.02)
