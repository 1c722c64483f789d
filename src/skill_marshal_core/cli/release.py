"""The commands that change the release with no probe. Each goes through the library's governor when one runs."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from skill_marshal_core.api.connection import Link
from skill_marshal_core.cli.connection import RosOption, connect
from skill_marshal_core.cli.options import ActorOption, JsonOption, LibraryOption, ProposalArgument, ReasonOption, who
from skill_marshal_core.cli.output import emit
from skill_marshal_core.cli.transfers import showing_transfers
from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.fleet.roster import Robot
from skill_marshal_core.fleet.uptake import Uptake, await_uptake
from skill_marshal_core.governance import changes
from skill_marshal_core.governance.adoption import check_buildable, shipped_release
from skill_marshal_core.governance.intake import Candidate
from skill_marshal_core.schema import is_yaml_path
from skill_marshal_core.tasks.spec import load_task

_UPTAKE_SECONDS = 3.0

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Only say what would happen.")]


def carry_out(command: changes.Command, library: Path | None, ros: str | None, as_json: bool) -> None:
    """Has a command carried out, and prints its decision."""
    with connect(library, ros) as link, showing_transfers("storing") as link.progress:
        decision = link.execute(command.model_copy(update={"actor": who(command.actor)}))
        data, shown = decision.model_dump(mode="json"), [f"generation {decision.generation}: {decision.reason}"]
        if decision.proposal_id:
            shown.append(f"proposal {' '.join([decision.proposal_id, *decision.ecms])}")
        if decision.kind == "rollback" and decision.activated:
            uptake = _uptake(link, decision.generation)
            data, shown = {**data, "robot": uptake.model_dump()}, [*shown, uptake.detail]
    emit(as_json, data, shown)


def _uptake(link: Link, generation: int) -> Uptake:
    def look() -> tuple[int, list[Robot]]:
        status = link.overview().status
        return status.generation, status.robots

    try:
        return await_uptake(generation, look, _UPTAKE_SECONDS)
    except MarshalError as error:
        return Uptake(taken=None, detail=f"it is not known whether the robot has taken it: {error}")


def adopt(
    file: Annotated[str, typer.Argument(help="A skill's first ECM, or a new composition's YAML.")] = "",
    skill: Annotated[str, typer.Option(help="The name of the new skill.")] = "",
    task: Annotated[str, typer.Option(metavar="YAML", help="The skill's home task, if it is a new one.")] = "",
    shipped: Annotated[bool, typer.Option("--shipped", help="Adopt the shipped first release.")] = False,
    label: Annotated[str, typer.Option(help="A name for this version.")] = "",
    actor: ActorOption = "",
    reason: ReasonOption = "",
    library: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Add a new skill or composition, or the shipped release.

    There is no probe, so it never replaces one. To replace one, use 'propose'.
    """
    if shipped and not (file or skill or task or label):
        command = shipped_release(actor, reason)
    elif not shipped and is_yaml_path(file) and not (skill or task or label):
        command = changes.Adopt(compositions=(load_composition(file),), actor=actor, reason=reason)
    elif not shipped and file and skill:
        first = Candidate(skill, file, label=label).uploaded()
        home = load_task(task) if task else None
        version = changes.FirstVersion(
            skill=skill, content=first.content, label=first.label, task=home, folder=first.folder
        )
        command = changes.Adopt(skills=(version,), actor=actor, reason=reason)
    else:
        forms = "FILE --skill NAME [--task YAML] [--label TEXT], COMPOSITION.yaml, --shipped"
        raise MarshalError(Code.BAD_PARAMETER, f"adopt takes one of: {forms}")
    if not shipped:
        check_buildable(command)
    carry_out(command, library, None, as_json)


def rollback(
    generation: Annotated[int, typer.Argument(min=0, help="By default the release before this one.")] = 0,
    abort: Annotated[bool, typer.Option("--abort", help="Also stop the running episode.")] = False,
    actor: ActorOption = "",
    reason: ReasonOption = "",
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
    skill: Annotated[str, typer.Option(help="Undo only this skill's last update, with all that came in it.")] = "",
    force: Annotated[bool, typer.Option("--force", help="Allow a mix of versions that was never probed.")] = False,
    dry_run: DryRunOption = False,
) -> None:
    """Return to an earlier release, or one skill to its previous version.

    What that replaces goes into quarantine. It ends every trial. The answer says which robots have taken it.
    """
    command = changes.Rollback(
        generation=generation,
        abort_episode=abort,
        skill=skill,
        force=force,
        dry_run=dry_run,
        actor=actor,
        reason=reason,
    )
    carry_out(command, library, ros, as_json)


def retire(
    name: Annotated[str, typer.Argument(help="A deployed composition, or a skill that none uses.")],
    actor: ActorOption = "",
    reason: ReasonOption = "",
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take a composition or a skill out of the release. Its history stays."""
    carry_out(changes.Retire(name=name, actor=actor, reason=reason), library, ros, as_json)


def revise(
    file: Annotated[str, typer.Argument(metavar="TASK.yaml", help="The new version of the task of that name.")],
    dry_run: DryRunOption = False,
    actor: ActorOption = "",
    reason: ReasonOption = "",
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """Replace a task, and show the release's success under both.

    The live skills must fit the new task. Open proposals on it lapse, which means that they must be proposed again.
    """
    carry_out(changes.Revise(task=load_task(file), dry_run=dry_run, actor=actor, reason=reason), library, ros, as_json)


def withdraw(
    proposal: ProposalArgument,
    actor: ActorOption = "",
    reason: ReasonOption = "",
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """End a proposal that is queued, running or waiting. Its attempt stays spent."""
    carry_out(changes.Withdraw(proposal_id=proposal, actor=actor, reason=reason), library, ros, as_json)


def approve(
    proposal: ProposalArgument,
    actor: ActorOption = "",
    reason: ReasonOption = "",
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
    force: Annotated[bool, typer.Option("--force", help="Promote it, though its trial runs or is suspended.")] = False,
) -> None:
    """Activate a proposal that awaits approval. With --reason, an inconclusive one too.

    Under 'rollout: trial' that starts its trial. It resumes a suspended trial, and with --reason promotes an update
    whose trial has used its pairs.
    """
    command = changes.Review(proposal_id=proposal, approve=True, force=force, actor=actor, reason=reason)
    carry_out(command, library, ros, as_json)


def decline(
    proposal: ProposalArgument,
    actor: ActorOption = "",
    reason: ReasonOption = "",
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """Close an open proposal. It may await approval, be held, be inconclusive, or be on trial."""
    carry_out(changes.Review(proposal_id=proposal, approve=False, actor=actor, reason=reason), library, ros, as_json)


def pause(
    actor: ActorOption = "",
    reason: ReasonOption = "",
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """Hold all activations. Probes and rollbacks go on."""
    carry_out(changes.Pause(paused=True, actor=actor, reason=reason), library, ros, as_json)


def resume(
    actor: ActorOption = "",
    reason: ReasonOption = "",
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """End the pause, and activate the proposals that it held, oldest first."""
    carry_out(changes.Pause(paused=False, actor=actor, reason=reason), library, ros, as_json)


def anchor(
    generation: Annotated[int, typer.Argument(min=1, help="'skill-marshal history' lists them.")],
    actor: ActorOption = "",
    reason: ReasonOption = "",
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """Name the release that later candidates must also pass against."""
    carry_out(changes.Anchor(generation=generation, actor=actor, reason=reason), library, ros, as_json)


def pardon(
    object_id: Annotated[str, typer.Argument(metavar="ID", help="The start of its id.")],
    actor: ActorOption = "",
    reason: ReasonOption = "",
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """Lift an ECM's or a composition's quarantine. It may then be proposed again."""
    carry_out(changes.Pardon(object_id=object_id, actor=actor, reason=reason), library, ros, as_json)
