"""Runs a composition's phases: on a batch of episodes in a probe, and on a batch of one on the robot."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from skill_marshal_core.arrays import Array, may_hold, namespace, place, to_host
from skill_marshal_core.composition.routes import position_of
from skill_marshal_core.policies.background import Background
from skill_marshal_core.policies.surroundings import Images, Surroundings
from skill_marshal_core.tasks.driver import Turn

if TYPE_CHECKING:
    from skill_marshal_core.composition.machine import Program


class PhaseMachine:
    """Tracks which phase each episode of a batch is in, and asks that phase for its action.

    At each step, in this order:

    | If | The episode |
    | --- | --- |
    | An invariant of the phase that acted does not hold | Fails. |
    | That phase has failed | Takes its `on_failure` while that lasts, and else fails. |
    | It has ended | Takes its first branch that applies, or the next phase. Past the last round it finishes. |
    | A precondition of the phase that it enters does not hold | As if that phase had failed. |
    | An invariant of that phase does not hold | Fails. |

    Attributes:
        calls: The positions of the phases whose call a robot makes. In a probe there are none.
        call_succeeded: None while such a phase's call runs. The robot sets it, which ends or fails the phase.
        entering: (n,) The last action was the first of its phase.
    """

    def __init__(self, program: Program, count: int, like: Array, seeds: np.ndarray | None = None) -> None:
        zeros, self._phases = np.zeros(count, np.int64), program.composition.phases
        self._surroundings = Surroundings(zeros if seeds is None else seeds, zeros)
        self._program = program
        self._phase = place(np.zeros(count, np.int64), like)
        self._spent = place(np.zeros(count, np.int64), like)
        self._no_actions = place(np.zeros((count, program.task.action_size)), like)
        if any(hold is not None for hold in program.holds):
            self._surroundings.previous = np.full((count, program.task.action_size), np.nan)
        self._runs: list[Any] = [
            program.policies[phase.skill].start(self._surroundings, hold)
            if phase.skill
            else program.planned[n].start(count, like)
            for n, (phase, hold) in enumerate(zip(self._phases, program.holds, strict=True))
        ]
        self._budgets = [phase.budget for phase in self._phases]
        self._retries = {
            n: self._spent + each.on_failure.times for n, each in enumerate(self._phases) if each.on_failure
        }
        self._last = program.composition.repeat * len(self._phases) - 1
        self.calls: frozenset[int] = frozenset()
        self.call_succeeded: bool | None = None
        self.entering: Array = self._spent > 0

    def use_images(self, images: Images) -> None:
        self._surroundings.images = images

    def use_background(self, background: Background) -> None:
        """Has a skill with a delay, or in another process, plan in `background`. The actions stay the same."""
        self._surroundings.background = background

    def enter(self, phases: Array, steps: np.ndarray) -> None:
        """Puts each episode, none of which has acted yet, at the start of its phase in `phases`, after its `steps`."""
        self._phase, self._surroundings.steps = phases, steps

    def act(self, features: Array, active: Array) -> Turn:
        """Hands over where a phase has ended, then asks each episode's phase for its action."""
        xp, under_way = namespace(features), active & (self._spent > 0)
        ended, gave_up, following = self._endings(features, under_way)
        following, retried = self._retry(gave_up, self._phase, following)
        ended, gave_up = ended | retried, gave_up & ~retried
        if self._program.composition.end == "horizon":
            ended, gave_up = ended & (following <= self._last), gave_up & (self._phase < self._last)
        finished = gave_up | (ended & (following > self._last))
        entering, violation = active & ~finished & (ended | (self._spent == 0)), xp.zeros_like(self._phase)
        following = xp.where(ended, following, self._phase)
        if self._program.conditions:
            following, on_entry = self._admit(features, entering, following)
            violation = self._broken(features, under_way, self._phase, invariants=True)
            violation = xp.where(violation > 0, violation, on_entry)
            finished, gave_up = finished | (violation > 0), gave_up | (violation > 0)
        acting = active & ~finished
        self.entering = entering & acting
        self._phase, self._spent = xp.where(acting, following, self._phase), xp.where(ended, 0, self._spent) + acting
        return Turn(self._actions(features, acting), finished, gave_up, self._phase, violation)

    def _actions(self, features: Array, acting: Array) -> Array:
        position, actions = self._phase % len(self._phases), namespace(features).zeros_like(self._no_actions)
        for number, run in enumerate(self._runs):
            run.forget(self.entering)
            if number not in self.calls and may_hold(rows := acting & (position == number)):
                run.act(features, rows, actions)
        self._surroundings.steps = self._surroundings.steps + 1
        if self._surroundings.previous is not None:
            self._surroundings.previous[:] = to_host(actions)
        return actions

    def _endings(self, features: Array, under_way: Array) -> tuple[Array, Array, Array]:
        """Whose phase has ended, whose has failed, and the phase that follows an end."""
        xp, program, position = namespace(features), self._program, self._phase % len(self._phases)
        ended, failed, following = xp.zeros_like(under_way), xp.zeros_like(under_way), self._phase + 1
        for number, (phase, until) in enumerate(zip(self._phases, program.predicates, strict=True)):
            if not may_hold(running := under_way & (position == number)):
                continue
            if number in self.calls:
                failed = failed | (running & (self.call_succeeded is False))
                over = running & bool(self.call_succeeded)
                met = over & until(features) if until else over
            else:
                over = running & (self._spent >= self._budgets[number])
                done = until or (self._runs[number].arrived if phase.move else None)
                met = running & done(features) if done else xp.zeros_like(running)
            if phase.on_timeout == "fail":
                ended, failed = ended | met, failed | (over & ~met)
            else:
                ended = ended | met | over
            for branch, when in zip(phase.next[::-1], program.branches[number][::-1], strict=True):
                target = self._phase - number + position_of(self._phases, branch.goto)
                following = xp.where(running & when(features) if when else running, target, following)
        return ended, failed, following

    def _retry(self, failed: Array, phases: Array, following: Array) -> tuple[Array, Array]:
        """Spends a retry where one of `phases` has `failed` and has any. Gives `following` anew, and those rows."""
        xp, retried = namespace(failed), failed & False
        for number, left in self._retries.items():
            rows, retry = failed & (phases % len(self._phases) == number) & (left > 0), self._phases[number].on_failure
            assert retry
            following = xp.where(rows, phases - number + position_of(self._phases, retry.goto), following)
            self._retries[number], retried = left - rows * 1, retried | rows
        return following, retried

    def _admit(self, features: Array, entering: Array, phases: Array) -> tuple[Array, Array]:
        """The phases that are entered in the end, and the condition that keeps an episode out of its own, or 0.

        Nothing moves between two of these tests, so a chain of `on_failure` that comes back on itself is cut short.
        """
        unmet = self._broken(features, entering, phases, invariants=False)
        for _ in self._retries if may_hold(unmet > 0) else ():
            phases, _ = self._retry(unmet > 0, phases, phases)
            unmet = self._broken(features, entering, phases, invariants=False)
        return phases, namespace(features).where(unmet > 0, unmet, self._broken(features, entering, phases, True))

    def _broken(self, features: Array, rows: Array, phases: Array, invariants: bool) -> Array:
        """The first invariant, or precondition, of each row's phase that does not hold, counted from 1."""
        xp, position = namespace(features), phases % len(self._phases)
        found = xp.zeros_like(phases)
        for number, condition in reversed(list(enumerate(self._program.conditions, 1))):
            if condition.invariant == invariants and may_hold(own := rows & (position == condition.position)):
                found = xp.where(own & ~condition.holds(features), number, found)
        return found
