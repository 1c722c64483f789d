"""`skill-marshal status` and `history`."""

from __future__ import annotations

from typing import Annotated

import typer

from skill_marshal_core.cli import describe
from skill_marshal_core.cli.connection import RosOption, connect
from skill_marshal_core.cli.options import JsonOption, LibraryOption
from skill_marshal_core.cli.output import emit
from skill_marshal_core.fleet.trial_reports import TrialReport
from skill_marshal_core.library.records import Decision, EpisodeRecord
from skill_marshal_core.library.timeline import Run


def status(library: LibraryOption = None, ros: RosOption = None, as_json: JsonOption = False) -> None:
    """Show the release, the governor and the open proposals."""
    with connect(library, ros) as link:
        view = link.overview()
    now, live = view.status, view.releases[-1:]
    lines = [f"generation {now.generation}{', activations paused' if now.paused else ''}"]
    lines += [f"  {skill}: {ecm.label} ({ecm.id[:12]})" for skill, ecm in now.ecms.items()]
    waiting = {each.id: f"{each.id} ({', '.join(each.changes)}; {each.actor or 'unnamed'})" for each in now.waiting}
    lists = {
        "live since": [f"{describe.when(run.start)}, {describe.people(run)}" for run in live],
        "on the robot": [describe.tally(run) for run in live],
        "deployed": [f"{name} (anchor: generation {now.anchors[name]})" for name in now.compositions],
        "governor": [describe.doing(now.governor)],
        "rollout": ["each update needs a trial on the robots"] if now.rollout == "trial" else [],
        **{f"robot {each.id}": [f"{each}; {describe.heard(each)}"] for each in now.robots},
        **{f"trial of {waiting[each.proposal_id]}": [describe.trial_progress(each)] for each in now.trials},
        "monitor": [f"{now.monitor}; {now.monitor_detail}"] if now.governor else [],
        "monitored": [
            f"{each.composition} since generation {each.generation} ({each.state})" for each in now.monitored
        ],
        "precomputed": [f"{name} {count}" for name, count in now.precomputed.items() if count],
        "queue": [waiting[each] for each in now.queue],
        "to review": [waiting[each] for each in now.to_review],
        "held": [waiting[each] for each in now.held],
        "quarantine": [f"{what} ({object_id[:12]})" for object_id, what in now.quarantine.items()],
        "WARNING": now.warnings,
        "MISSING OR DAMAGED": [f"{use} ({object_id[:12]})" for use, object_id in now.damaged.items()],
    }
    lines += [f"{title}: {', '.join(items)}" for title, items in lists.items() if items]
    lines += (
        ["  to mend one, propose the same file again (a task: revise), or propose a new version"] if now.damaged else []
    )
    data = {**now.model_dump(mode="json"), "release": live[0].model_dump(mode="json") if live else None}
    emit(as_json, data, lines)


def history(
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many of the latest to show.")] = 20,
    episodes: Annotated[bool, typer.Option("--episodes", help="Show the robots' episodes instead.")] = False,
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the decisions, then what ran when and who proposed it. Both are oldest first."""
    with connect(library, ros) as link:
        if episodes:
            ran = link.episodes(limit)
            emit(as_json, ran.model_dump(mode="json"), list(map(_episode_line, ran.episodes)) or "none yet")
            return
        past = link.history(limit)
    lines = [line for decision in past.decisions for line in _decision_lines(decision)]
    if past.releases:
        lines = ["Decisions", *lines, "", "What ran", *(line for run in past.releases for line in _run_lines(run))]
    if past.trials:
        lines += ["", "Trials", *(line for trial in past.trials for line in _trial_lines(trial))]
    emit(as_json, past.model_dump(mode="json"), lines or "none yet")


def _start(record: Decision | EpisodeRecord) -> str:
    return f"{describe.when(record.time)}  generation {record.generation}"


def _episode_line(episode: EpisodeRecord) -> str:
    rate = f" at {episode.rate:.1f} Hz" if episode.rate else ""
    where = f" in {episode.phase}" if episode.phase else ""
    ending = f"{episode.outcome}{where} after {episode.steps} steps{rate}  {episode.cause}".rstrip()
    trial = episode.trial and f"(trial of {episode.trial}{episode.ran and ', on the '}{episode.ran})"
    return "  ".join(filter(None, [_start(episode), episode.robot, episode.composition, ending, trial]))


def _trial_lines(trial: TrialReport) -> list[str]:
    lines = [f"proposal {trial.proposal_id}  {', '.join(trial.changes)}  {trial.outlook}"]
    for each in trial.tests:
        low, high = (100 * end for end in each.interval or (-1, 1))
        real = f"{describe.points(each.difference)} in {each.known} pairs (interval {low:+.1f} to {high:+.1f})"
        lines.append(f"    {each.composition}: simulated {describe.points(each.simulated)}, on the robots {real}")
    return lines


def _decision_lines(decision: Decision) -> list[str]:
    ecms = decision.ecms if decision.proposal_id else {}
    labels = [f"{skill}={ecm.label}" for skill, ecm in ecms.items()]
    ids = [f"ECM {ecm.id[:12]}" for ecm in ecms.values()]
    about = f"({', '.join([f'proposal {decision.proposal_id}', *ids])})" if decision.proposal_id else ""
    parts = [decision.id, decision.kind, decision.verdict, *labels, decision.actor and f"by {decision.actor}", about]
    lines = ["  ".join(filter(None, [_start(decision), *parts])), f"    {decision.reason}"]
    moves = decision.evidence.get("anchors", {}) if decision.proposal_id else {}
    return lines + [f"    anchor of {subject}: generation {generation}" for subject, generation in moves.items()]


def _run_lines(run: Run) -> list[str]:
    span = f"{describe.when(run.start)} to {describe.when(run.end) if run.end else 'now'}"
    last = f", the last at {describe.when(run.last_episode)}" if run.last_episode else ""
    return [
        f"{span}  generation {run.generation}  {describe.people(run)}",
        f"    {describe.changes(run) or 'no new version'}; {describe.tally(run)}{last}",
    ]
