"""`skill-marshal pin`, `unpin` and `outcome`, which concern one robot or one of its episodes."""

from __future__ import annotations

from typing import Annotated

import typer

from skill_marshal_core.cli import describe
from skill_marshal_core.cli.connection import RosOption, connect
from skill_marshal_core.cli.options import ActorOption, JsonOption, LibraryOption, ReasonOption, who
from skill_marshal_core.cli.output import emit
from skill_marshal_core.cli.release import carry_out
from skill_marshal_core.errors import BadArgumentError, unknown
from skill_marshal_core.governance.changes import Pin, SupplyOutcome

_OUTCOMES = ("success", "failure")

RobotArgument = Annotated[str, typer.Argument(help="Its id; 'skill-marshal status' lists them.")]


def pin(
    robot: RobotArgument,
    generation: Annotated[int, typer.Argument(min=0, max=2**62, help="By default the one that it runs.")] = 0,
    actor: ActorOption = "",
    reason: ReasonOption = "",
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """Keep a robot on one generation, whatever goes live. A rollback that quarantines part of it ends that."""
    carry_out(Pin(robot=robot, generation=generation, actor=actor, reason=reason), library, ros, as_json)


def unpin(
    robot: RobotArgument,
    actor: ActorOption = "",
    reason: ReasonOption = "",
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """Let a pinned robot follow the live release again."""
    carry_out(Pin(robot=robot, pinned=False, actor=actor, reason=reason), library, ros, as_json)


def outcome(
    episode: Annotated[str, typer.Argument(help="Its id, or the start of that. With none, they are listed.")] = "",
    result: Annotated[str, typer.Argument(metavar="[success|failure]", help="What you saw.")] = "",
    actor: ActorOption = "",
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say how a trial's episode ended, where the robot could not tell. You are not shown which release ran."""
    if episode and result not in _OUTCOMES:
        raise BadArgumentError(unknown("outcome", result, _OUTCOMES))
    with connect(library, ros) as link:
        if episode:
            answer = link.execute(SupplyOutcome(episode=episode, success=result == "success", actor=who(actor)))
            emit(as_json, answer.model_dump(mode="json"), [answer.reason])
            return
        untold = [each for trial in link.overview().status.trials for each in trial.untold]
    lines = [
        f"{each.episode}  {describe.when(each.time)}  {each.robot}  {each.composition}"
        + (each.aborted and f"  did not finish: {each.aborted}")
        for each in untold
    ]
    emit(as_json, {"episodes": [each.model_dump() for each in untold]}, lines or "no episode awaits an outcome")
