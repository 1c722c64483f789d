"""The robots that the governor has heard from: what each runs, how it does, and why it lags."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping

from skill_marshal_core.fleet.check_in import SILENT_SECONDS, Report, RobotState
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.plan import plan_in_force
from skill_marshal_core.library.records import EpisodeRecord, Record

RECENT = 100
"""The known outcomes over which a robot's rate is taken."""
_FORGET_SECONDS = 7 * 86_400
_SAVE_SECONDS = 60


class Heard(RobotState):
    """What a robot last said, and when. Only an earlier release's scheduler has no `checks_in`."""

    last_heard: float
    checks_in: bool = True
    shares_id: bool = False
    trials: tuple[str, ...] = ()
    trial_error: str = ""


class Robot(Record):
    """One robot, as `status` shows it.

    Attributes:
        last_heard: In seconds since 1970.
        rate: The share of successes in its latest known `outcomes`, or None if it has none.
        lag: Why it does not run the live release. Empty if it does.
        pinned: The generation that it is pinned to.
        trials: The proposals whose candidates it holds ready.
        warning: What else a person should know of it.
    """

    id: str
    generation: int
    last_heard: float
    in_touch: bool
    rate: float | None
    outcomes: int
    lag: str
    pinned: int | None
    trials: tuple[str, ...]
    shares_id: bool
    load_error: str
    warning: str

    def __str__(self) -> str:
        rate = f"{self.rate:.0%} of its last {self.outcomes}" if self.rate is not None else ""
        return "; ".join(filter(None, [f"generation {self.generation}", rate, self.lag, self.warning]))


class Roster:
    """Keeps each robot's latest word in memory, since that comes every second. Thread-safe."""

    def __init__(self, ledger: Ledger) -> None:
        self._heard = stored_robots(ledger)
        self._sessions: dict[str, tuple[list[str], float]] = {}
        self._lock = threading.Lock()

    def heard(self) -> dict[str, Heard]:
        with self._lock:
            return dict(self._heard)

    def hear(self, report: Report) -> Heard:
        """Two sessions in turn are a restart. Only one that comes back after another shows that there are two."""
        now = time.time()
        with self._lock:
            sessions, clashed = self._sessions.get(report.robot, ([], 0.0))
            clashed = now if report.session in sessions[:-1] else clashed
            sessions = [each for each in sessions[-100:] if each != report.session] + [report.session]
            self._sessions[report.robot] = sessions, clashed
            self._heard[report.robot] = heard = Heard(
                **report.state.model_dump(),
                last_heard=now,
                shares_id=now - clashed < SILENT_SECONDS,
                trials=report.trials,
                trial_error=report.trial_error,
            )
        return heard

    def hear_earlier_release(self, robot: str, state: RobotState) -> None:
        """Notes a scheduler that only publishes its status."""
        with self._lock:
            self._heard[robot] = Heard(**state.model_dump(), last_heard=time.time(), checks_in=False)

    def unsaved(self, ledger: Ledger) -> dict[str, Heard | None]:
        """The robots whose stored record is out of date. None stands for one that is gone, and not pinned."""
        stored, pins, changed = stored_robots(ledger), ledger.facts("pins"), dict[str, Heard | None]()
        with self._lock:
            for robot, heard in list(self._heard.items()):
                old, silence = stored.get(robot), time.time() - heard.last_heard
                if silence > _FORGET_SECONDS and robot not in pins:
                    changed[robot] = None
                    del self._heard[robot]
                elif (
                    not old
                    or (old.generation, old.checks_in) != (heard.generation, heard.checks_in)
                    or heard.last_heard - old.last_heard > (0 if silence > SILENT_SECONDS else _SAVE_SECONDS)
                ):
                    changed[robot] = heard
        return changed


def stored_robots(ledger: Ledger) -> dict[str, Heard]:
    return {robot: Heard.model_validate(found) for robot, found in ledger.facts("robots").items()}


def store_robots(ledger: Ledger, robots: Mapping[str, Heard | None]) -> None:
    for robot, heard in robots.items():
        ledger.set_fact("robots", robot, heard and heard.model_dump(mode="json"))
        if heard is None:
            ledger.set_fact("recent", robot, None)


def note_outcome(ledger: Ledger, episode: EpisodeRecord) -> None:
    """Adds a known outcome to its robot's recent ones, which are a text of ones and zeros."""
    if episode.robot and episode.outcome in ("success", "failure"):
        recent = (ledger.fact("recent", episode.robot) or "") + "01"[episode.outcome == "success"]
        ledger.set_fact("recent", episode.robot, recent[-RECENT:])


def list_robots(ledger: Ledger, heard: Mapping[str, Heard] | None = None) -> list[Robot]:
    """Each robot, by id. `heard` is a running governor's. With none they are the stored ones, and none is in touch."""
    live, plan, recent, robots = ledger.live().generation, plan_in_force(ledger), ledger.facts("recent"), []
    for robot, each in sorted((stored_robots(ledger) if heard is None else heard).items()):
        in_touch = heard is not None and time.time() - each.last_heard < SILENT_SECONDS
        pinned, outcomes = plan.pins[robot].generation if robot in plan.pins else None, recent.get(robot, "")
        warnings = {
            "ANOTHER ROBOT HAS THE SAME ID, so neither gets a trial": each.shares_id and in_touch,
            "its skill_marshal is too old for a trial": plan.trials_for(robot) and not each.checks_in,
            each.trial_error: True,
            each.warning: True,
        }
        robots.append(
            Robot(
                id=robot,
                generation=each.generation,
                last_heard=each.last_heard,
                in_touch=in_touch,
                rate=outcomes.count("1") / len(outcomes) if outcomes else None,
                outcomes=len(outcomes),
                lag=_lag(each, live, pinned, in_touch),
                pinned=pinned,
                trials=each.trials if in_touch else (),
                shares_id=each.shares_id and in_touch,
                load_error=each.load_error,
                warning="; ".join(text for text, holds in warnings.items() if text and holds),
            )
        )
    return robots


def _lag(heard: Heard, live: int, pinned: int | None, in_touch: bool) -> str:
    causes = [f"it is pinned to generation {pinned}"] if pinned else []
    if heard.generation != (due := pinned or live):
        waiting = heard.load_error or heard.loading or f"it has not loaded generation {due} yet"
        causes.append(waiting if in_touch else "it is out of touch")
    return "; ".join(causes)
