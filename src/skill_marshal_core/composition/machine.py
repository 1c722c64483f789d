"""A composition with its skills, ready to run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from skill_marshal_core.arrays import Array
from skill_marshal_core.composition.failures import conditions_of, describe_cause, unmet
from skill_marshal_core.composition.holding import check_holds, hold_action
from skill_marshal_core.composition.phase_machine import PhaseMachine as PhaseMachine
from skill_marshal_core.composition.planned import PlannedStep
from skill_marshal_core.composition.spec import Composition
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.errors import Code, MarshalError, unknown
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
        planned: The step of each phase that has no skill, by position.
        branches: For each phase, the predicate of each branch, if it has one.
    """

    def __init__(self, composition: Composition, ecms: Mapping[str, Ecm], loaded: Program | None = None) -> None:
        """Binds the two. With a `loaded` program of the same ECMs and features, it shares that one's policies."""
        # This loads Numba, which a process that runs no policy does without.
        from skill_marshal_core.policies.policy import Policy

        self.composition = composition
        self.task, self.loaded = composition.task, loaded
        for skill in composition.skills:
            if skill not in ecms:
                cause = unknown("skill", skill, ecms)
                raise MarshalError(Code.UNKNOWN_SKILL, f"composition '{composition.name}' uses an {cause}")
            self.task.check_fits(ecms[skill], f"the ECM of '{skill}'")
            if ecms[skill].contract.delay:
                check_holds(composition, skill)
        self.ecms = {skill: ecms[skill] for skill in composition.skills}
        layout = self.task.layout
        self.policies: dict[str, Policy] = {
            skill: loaded.policies[skill] if loaded else Policy(ecm, layout.columns(ecm.contract.state_features))
            for skill, ecm in self.ecms.items()
        }
        self.planners = [policy.planner for policy in self.policies.values() if policy.planner]
        self.shared = any(planner.shared for planner in self.planners)
        self.pinned = all(planner.pinned for planner in self.planners)
        phases, delayed = composition.phases, {skill for skill, ecm in self.ecms.items() if ecm.contract.delay}
        self.holds: list[np.ndarray | None] = [
            hold_action(self.task, phase) if phase.skill in delayed else None for phase in phases
        ]
        self.planned: dict[int, PlannedStep] = {
            number: PlannedStep(self.task, phase) for number, phase in enumerate(phases) if not phase.skill
        }
        self.predicates = [phase.until and compile_predicate(phase.until, layout) for phase in phases]
        self.branches = [
            [each.when and compile_predicate(each.when, layout) for each in phase.next] for phase in phases
        ]
        self.conditions = [
            Condition(position, invariant, compile_predicate(text, layout), unmet(phases[position], invariant, text))
            for position, invariant, text in conditions_of(composition)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.composition, self.ecms)

    @property
    def features_read(self) -> set[str]:
        """The state features that a robot must supply."""
        names = {name for ecm in self.ecms.values() for name in ecm.contract.state_features}
        names.update(*(step.features_read for step in self.planned.values()))
        predicates = [text for phase in self.composition.phases for text in phase.predicates]
        return names.union(*(features_read(text, self.task.layout) for text in predicates))

    @property
    def images_read(self) -> set[str]:
        """The image features that a robot must supply."""
        return {name for ecm in self.ecms.values() for name in ecm.contract.image_features}

    def under(self, scenario: Mapping[str, Any]) -> Program:
        """The same, with these keys of its task replaced."""
        return Program(self.composition.under(scenario), self.ecms, self)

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
        return describe_cause(self.composition, 0, violation)[1]

    def start(self, seeds: np.ndarray, like: Array) -> PhaseMachine:
        """A machine at the first phase for each seed, with its state beside `like`."""
        return PhaseMachine(self, len(seeds), like, seeds)
