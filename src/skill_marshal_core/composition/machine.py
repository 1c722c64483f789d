"""Runs a composition's phases in turn: on a batch of episodes in a probe, and on a batch of one on the robot."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from skill_marshal_core.arrays import Array, may_hold, namespace, place, to_host
from skill_marshal_core.composition.holding import check_holds, hold_action
from skill_marshal_core.composition.spec import Composition
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.policies.background import Background
from skill_marshal_core.policies.surroundings import Images, Surroundings
from skill_marshal_core.tasks.driver import Turn
from skill_marshal_core.tasks.predicates import Predicate, compile_predicate, features_read


class Condition(NamedTuple):
    """A precondition or an invariant of the phase at `position`. `cause` is what to say when it does not hold."""

    position: int
    invariant: bool
    holds: Predicate
    cause: str


class Program:
    """A composition bound to one ECM for each of its skills. Threads may share it.

    Attributes:
        holds: For each phase whose skill has a delay, its `hold_action`. None for the others.
        shared: One of its planners is, so it must not be run before anyone asks.
        pinned: All of its planners are, so an episode is a function of its seed.
    """

    def __init__(self, composition: Composition, ecms: Mapping[str, Ecm]) -> None:
        # This loads Numba, which a process that runs no policy does without.
        from skill_marshal_core.policies.policy import Policy

        self.composition = composition
        self.task = composition.task
        for skill in composition.skills:
            if skill not in ecms:
                cause = unknown("skill", skill, ecms)
                raise MarshalError(Code.UNKNOWN_SKILL, f"composition '{composition.name}' uses an {cause}")
            self.task.check_fits(ecms[skill], f"the ECM of '{skill}'")
            if ecms[skill].contract.delay:
                check_holds(composition, skill)
        self.ecms = {skill: ecms[skill] for skill in composition.skills}
        layout = self.task.layout
        self.policies = {
            skill: Policy(ecm, layout.columns(ecm.contract.state_features)) for skill, ecm in self.ecms.items()
        }
        self.planners = [policy.planner for policy in self.policies.values() if policy.planner]
        self.shared = any(planner.shared for planner in self.planners)
        self.pinned = all(planner.pinned for planner in self.planners)
        self.holds = [
            hold_action(self.task, phase) if ecms[phase.skill].contract.delay else None for phase in composition.phases
        ]
        self.predicates = [phase.until and compile_predicate(phase.until, layout) for phase in composition.phases]
        self.conditions = [
            Condition(
                position,
                kind == "invariant",
                compile_predicate(text, layout),
                f"the {kind} '{' '.join(text.split())}' of phase '{phase.name}' does not hold",
            )
            for position, phase in enumerate(composition.phases)
            for kind, texts in (("precondition", phase.preconditions), ("invariant", phase.invariants))
            for text in texts
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.composition, self.ecms)

    @property
    def features_read(self) -> set[str]:
        """The state features that a robot must supply."""
        names = {name for ecm in self.ecms.values() for name in ecm.contract.state_features}
        predicates = [text for phase in self.composition.phases for text in phase.predicates]
        return names.union(*(features_read(text, self.task.layout) for text in predicates))

    @property
    def images_read(self) -> set[str]:
        """The image features that a robot must supply."""
        return {name for ecm in self.ecms.values() for name in ecm.contract.image_features}

    def verify(self) -> None:
        """Raises a `MarshalError` unless every skill can run here, and is still what its ECM describes."""
        for planner in self.planners:
            planner.verify()

    def repeats_action(self, position: int) -> bool:
        """Whether the phase at `position` begins by repeating some of the last action of the phase before."""
        hold = self.holds[position]
        return hold is not None and bool(np.isnan(hold).any())

    def cause(self, violation: int) -> str:
        """Names the phase and the condition behind a `Turn.violation` that is not zero."""
        return self.conditions[violation - 1].cause

    def start(self, seeds: np.ndarray, like: Array) -> PhaseMachine:
        """A machine at the first phase for each seed, with its state beside `like`."""
        return PhaseMachine(self, len(seeds), like, seeds)


class PhaseMachine:
    """Tracks which phase each episode of a batch is in, and asks that phase's skill for its action."""

    def __init__(self, program: Program, count: int, like: Array, seeds: np.ndarray | None = None) -> None:
        zeros = np.zeros(count, np.int64)
        self._surroundings = Surroundings(zeros if seeds is None else seeds, zeros)
        self._program = program
        self._phase = place(np.zeros(count, np.int64), like)
        self._spent = place(np.zeros(count, np.int64), like)
        self._no_actions = place(np.zeros((count, program.task.action_size)), like)
        if any(hold is not None for hold in program.holds):
            self._surroundings.previous = np.full((count, program.task.action_size), np.nan)
        self._runs = [
            program.policies[phase.skill].start(self._surroundings, hold)
            for phase, hold in zip(program.composition.phases, program.holds, strict=True)
        ]
        self._last = program.composition.repeat * len(program.composition.phases) - 1

    def use_images(self, images: Images) -> None:
        self._surroundings.images = images

    def use_background(self, background: Background) -> None:
        """Has a skill with a delay, or in another process, plan in `background`. The actions stay the same."""
        self._surroundings.background = background

    def enter(self, phases: Array, steps: np.ndarray) -> None:
        """Puts each episode, none of which has acted yet, at the start of its phase in `phases`, after its `steps`."""
        self._phase, self._surroundings.steps = phases, steps

    def act(self, features: Array, active: Array) -> Turn:
        """Hands over where a phase has ended, then asks each episode's skill for its action."""
        xp, program = namespace(features), self._program
        phases = program.composition.phases
        position = self._phase % len(phases)
        ended, gave_up, under_way = xp.zeros_like(active), xp.zeros_like(active), active & (self._spent > 0)
        for number, (phase, predicate) in enumerate(zip(phases, program.predicates, strict=True)):
            if not may_hold(running := under_way & (position == number)):
                continue
            met = running & predicate(features) if predicate else xp.zeros_like(active)
            timed_out = running & ~met & (self._spent >= phase.max_steps)
            if phase.on_timeout == "fail":
                ended, gave_up = ended | met, gave_up | timed_out
            else:
                ended = ended | met | timed_out
        if program.composition.end == "horizon":
            ended, gave_up = ended & (self._phase < self._last), gave_up & (self._phase < self._last)
        finished = gave_up | (ended & (self._phase == self._last))
        acting = active & ~finished
        violation = self._violation(features, active, ended & acting)
        if program.conditions:
            broken = violation > 0
            finished, gave_up, acting = finished | broken, gave_up | broken, acting & ~broken
        self._phase = self._phase + (ended & acting)
        self._spent = xp.where(ended, 0, self._spent) + acting

        position = self._phase % len(phases)
        actions = xp.zeros_like(self._no_actions)
        entering = acting & (self._spent == 1)
        for number, run in enumerate(self._runs):
            run.forget(entering)
            if may_hold(rows := acting & (position == number)):
                run.act(features, rows, actions)
        self._surroundings.steps = self._surroundings.steps + 1
        if self._surroundings.previous is not None:
            self._surroundings.previous[:] = to_host(actions)
        return Turn(actions, finished, gave_up, self._phase, violation)

    def _violation(self, features: Array, active: Array, handing_over: Array) -> Array:
        """The first condition that each episode breaks, counted from 1. The outgoing phase answers first."""
        xp, program = namespace(features), self._program
        violation = xp.zeros_like(self._phase)
        if not program.conditions:
            return violation
        count = len(program.composition.phases)
        outgoing, incoming = self._phase % count, (self._phase + handing_over) % count
        entering = handing_over | (active & (self._spent == 0))
        on_entry = xp.zeros_like(violation)
        for number, condition in reversed(list(enumerate(program.conditions, 1))):
            fails = ~condition.holds(features)
            on_entry = xp.where(fails & entering & (incoming == condition.position), number, on_entry)
            if condition.invariant:
                acted = active & (self._spent > 0) & (outgoing == condition.position)
                violation = xp.where(fails & acted, number, violation)
        return xp.where(violation > 0, violation, on_entry)
