"""A phase of a composition: what acts in it, when it ends, and where the episode goes from there."""

from __future__ import annotations

import json
from typing import Annotated, Literal

import pydantic
from pydantic import Field

from skill_marshal_core.schema import Document, ExtendedDocument, Name
from skill_marshal_core.tasks.controller import NO_FLAG

MAX_CONDITIONS, MAX_STEPS = 64, 100_000
GRIP_STEPS = 10
"""How long a phase lasts that only opens or closes the gripper. robosuite's takes that long from end to end."""

Conditions = Annotated[
    tuple[str, ...],
    pydantic.BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
    Field(max_length=MAX_CONDITIONS),
]
"""Predicates that must all hold. One may be written without a list."""

Formula = Annotated[
    str, pydantic.BeforeValidator(lambda value: f"[{', '.join(map(str, value))}]" if isinstance(value, list) else value)
]
"""A formula on features. A YAML list of numbers or formulas is one too."""


class Retry(Document):
    """Where an episode goes when a phase fails, and how many times in one episode."""

    goto: Name
    times: int = Field(1, ge=1, le=1000)


class Branch(Document):
    """Where an episode goes when a phase has ended, if the predicate `when` holds or there is none."""

    when: str | None = None
    goto: Name


class Move(Document):
    """A straight move of the hand, to a pose in the world that is worked out as the phase begins.

    Attributes:
        to: The position, in metres.
        orientation: A quaternion x, y, z, w, as `robot0_eef_quat` is one. Without it the hand does not turn.
        within: The metres from `to` at which the hand has arrived.
        pace: The largest action, as a share of the controller's range.
        base_yaw: The degrees by which the arm's base is turned about the vertical.
    """

    to: Formula
    orientation: Formula | None = None
    within: float = Field(0.01, gt=0)
    pace: float = Field(1.0, gt=0, le=1)
    base_yaw: Annotated[float, NO_FLAG] | None = None


class Call(Document):
    """A ROS action or service that a robot calls. The robot's own settings give its type.

    Attributes:
        request: The fields of its goal or request.
        timeout: The seconds after which it is cancelled.
    """

    name: str = Field(pattern=r"^[A-Za-z0-9_/]{1,200}$")
    request: dict[str, pydantic.JsonValue] = Field(default_factory=dict)
    timeout: float = Field(30.0, gt=0, le=3600)

    @pydantic.field_validator("request")
    @classmethod
    def _is_finite(cls, request: dict[str, pydantic.JsonValue]) -> dict[str, pydantic.JsonValue]:
        json.dumps(request, allow_nan=False)
        return request


class Phase(ExtendedDocument):
    """The part of a composition in which one skill, or one planned step, acts. It lasts at least one control step.

    Attributes:
        until: A predicate on features that hands over to the next phase.
        max_steps: The step budget.
        on_timeout: Whether a budget that runs out before `until` holds hands over, or fails the phase.
        preconditions: They must hold when the phase is about to act for the first time.
        invariants: They must hold before and after each of its actions.
        hold: The action that keeps the robot still. A value is a number, or `last` to repeat it.
        wait: Control steps for which the robot keeps still.
        arm: The robot whose hand `move` and `gripper` are for, counted from 0.
        call: What a robot does in place of the skill or the planned step, which stand in for it in simulation.
        on_failure: Taken when the phase fails or a precondition does not hold. Otherwise that ends the episode.
        next: The first branch that applies is taken when the phase ends. With none, the next in the list follows.
    """

    optional_keys = (
        "skill", "preconditions", "invariants", "hold", "move", "gripper", "wait", "arm", "call", "on_failure", "next",
    )  # fmt: skip

    name: Name
    skill: Name = ""
    until: str | None = None
    max_steps: int = Field(MAX_STEPS, ge=1, le=MAX_STEPS)
    on_timeout: Literal["next", "fail"] = "next"
    preconditions: Conditions = ()
    invariants: Conditions = ()
    hold: tuple[Annotated[float, NO_FLAG] | Literal["last"], ...] = ()
    move: Move | None = None
    gripper: Literal["open", "close"] | None = None
    wait: int = Field(0, ge=0, le=MAX_STEPS)
    arm: int = Field(0, ge=0)
    call: Call | None = None
    on_failure: Retry | None = None
    next: tuple[Branch, ...] = Field((), max_length=MAX_CONDITIONS)

    @property
    def predicates(self) -> list[str]:
        texts = [self.until, *self.preconditions, *self.invariants, *(branch.when for branch in self.next)]
        return [text for text in texts if text is not None]

    @property
    def budget(self) -> int:
        """The control steps after which it has timed out."""
        only_grips = self.gripper and not (self.move or self.until) and self.max_steps == MAX_STEPS
        return min(self.max_steps, self.wait or (GRIP_STEPS if only_grips else MAX_STEPS))

    @property
    def work(self) -> tuple[object, ...]:
        """Equal for two phases that do the same, whatever their names and conditions."""
        return self.skill, self.move, self.gripper, self.wait, self.arm, self.call

    @property
    def jumps(self) -> list[str]:
        """The phases that it may go to out of order."""
        return [each.goto for each in (self.on_failure, *self.next) if each]

    @pydantic.model_validator(mode="after")
    def _check_whole(self) -> Phase:
        planned, can_fail = self.move or self.gripper or self.wait, self.on_timeout == "fail" or self.call
        work = "a 'skill', or else 'move', 'gripper' or 'wait'"
        for is_wrong, cause in (
            (not (self.skill or planned), f"needs {work}{', to replace its call in simulation' if self.call else ''}"),
            (self.skill and (planned or self.arm), f"may have {work}, but not both"),
            (self.move and self.wait, "has both 'move' and 'wait'; give each a phase"),
            (
                self.on_timeout == "fail" and self.until is None and not self.move,
                "has 'on_timeout: fail' and no 'until', so it would always fail",
            ),
            (
                self.on_failure and not (can_fail or self.preconditions),
                "has 'on_failure', but cannot fail without 'on_timeout: fail' or a precondition",
            ),
            (any(each.when is None for each in self.next[:-1]), "has a branch after one with no 'when'"),
        ):
            if is_wrong:
                raise ValueError(f"phase '{self.name}' {cause}")
        return self
