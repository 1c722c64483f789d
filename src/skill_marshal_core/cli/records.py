"""The commands that read a library's records."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from skill_marshal_core.cli import wording
from skill_marshal_core.cli.common import JsonOption, LibraryOption, emit
from skill_marshal_core.cli.reach import RosOption, reach
from skill_marshal_core.library.library import Library, library_folder
from skill_marshal_core.library.records import Decision, EpisodeRecord
from skill_marshal_core.library.timeline import Run

VerdictArgument = Annotated[str, typer.Argument(metavar="ID", help="A decision's or a proposal's id, or 'latest'.")]


def status(library: LibraryOption = None, ros: RosOption = None, as_json: JsonOption = False) -> None:
    """Show the release, how it does on the robot, the governor, and the proposals that wait."""
    with reach(library, ros) as link:
        view = link.overview()
    now, live = view.status, view.releases[-1:]
    lines = [f"generation {now.generation}{', activations paused' if now.paused else ''}"]
    lines += [f"  {skill}: {ecm.label} ({ecm.id[:12]})" for skill, ecm in now.ecms.items()]
    waiting = {each.id: f"{each.id} ({', '.join(each.changes)}; {each.actor or 'unnamed'})" for each in now.waiting}
    lists = {
        "live since": [f"{wording.when(run.start)}, {wording.people(run)}" for run in live],
        "on the robot": [wording.tally(run) for run in live],
        "deployed": [f"{name} (anchor: generation {now.anchors[name]})" for name in now.compositions],
        "governor": [wording.doing(now.governor)],
        "monitor": [f"{now.monitor}; {now.monitor_detail}"] if now.governor else [],
        "queue": [waiting[each] for each in now.queue],
        "to review": [waiting[each] for each in now.to_review],
        "held": [waiting[each] for each in now.held],
        "quarantine": [f"{what} ({object_id[:12]})" for object_id, what in now.quarantine.items()],
    }
    lines += [f"{title}: {', '.join(items)}" for title, items in lists.items() if items]
    data = {**now.model_dump(mode="json"), "release": live[0].model_dump(mode="json") if live else None}
    emit(as_json, data, _text(lines))


def history(
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many of the latest to show.")] = 20,
    episodes: Annotated[bool, typer.Option("--episodes", help="Show the robot's episodes instead.")] = False,
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the decisions, then what ran when and who proposed it. Both are oldest first."""
    with reach(library, ros) as link:
        if episodes:
            ran = link.episodes(limit)
            emit(as_json, ran.model_dump(mode="json"), _text(map(_episode_line, ran.episodes)) or "none yet")
            return
        past = link.history(limit)
    lines = [line for decision in past.decisions for line in _decision_lines(decision)]
    if past.releases:
        lines = ["Decisions", *lines, "", "What ran", *(line for run in past.releases for line in _run_lines(run))]
    emit(as_json, past.model_dump(mode="json"), _text(lines) or "none yet")


def _text(lines: Iterable[str]) -> str:
    return "\n".join(map(wording.printable, lines))


def _start(record: Decision | EpisodeRecord) -> str:
    return f"{wording.when(record.time)}  generation {record.generation}"


def _episode_line(episode: EpisodeRecord) -> str:
    ending = f"{episode.outcome} after {episode.steps} steps  {episode.cause}".rstrip()
    return f"{_start(episode)}  {episode.composition}  {ending}"


def _decision_lines(decision: Decision) -> list[str]:
    labels = [f"{skill}={ecm.label}" for skill, ecm in decision.ecms.items() if decision.proposal_id]
    parts = [decision.id, decision.kind, decision.verdict, *labels, decision.actor and f"by {decision.actor}"]
    return ["  ".join(filter(None, [_start(decision), *parts])), f"    {decision.reason}"]


def _run_lines(run: Run) -> list[str]:
    span = f"{wording.when(run.start)} to {wording.when(run.end) if run.end else 'now'}"
    last = f", the last at {wording.when(run.last_episode)}" if run.last_episode else ""
    return [
        f"{span}  generation {run.generation}  {wording.people(run)}",
        f"    {wording.changes(run) or 'no new version'}; {wording.tally(run)}{last}",
    ]


def explain(
    verdict: VerdictArgument = "latest",
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default ID.html.")] = None,
    library: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a verdict's evidence as one self-contained HTML page."""
    from skill_marshal_core.report.explain import write_page

    with Library(library_folder(library)) as opened:
        decision = opened.ledger.verdict(verdict)
        history = opened.ledger.decisions(proposal_id=decision.proposal_id)
    output = output or Path(f"{decision.id}.html")
    write_page(decision, output, [later for later in history if later.id != decision.id])
    emit(as_json, {"decision_id": decision.id, "path": str(output)}, f"wrote {output}")


def replay(
    verdict: VerdictArgument = "latest",
    seed: Annotated[int | None, typer.Option(min=0, max=2**62, help="By default the first that flipped.")] = None,
    comparison: Annotated[int, typer.Option(min=1, help="Which of the verdict's comparisons.")] = 1,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default ID-SEED.gif.")] = None,
    height: Annotated[int, typer.Option(min=64, max=1080, help="In pixels.")] = 360,
    library: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Render the old and the new release side by side for one seed, as a GIF."""
    from skill_marshal_core.report.replay import replay_seed

    with Library(library_folder(library)) as opened:
        result = replay_seed(opened.objects, opened.ledger.verdict(verdict), comparison, seed, output, height)
    shown = f"wrote {result.path}: seed {result.seed}, old {result.old}, new {result.new}"
    emit(as_json, result._asdict(), shown)
