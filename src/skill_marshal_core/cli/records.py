"""The commands that read a library's records."""

from __future__ import annotations

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from skill_marshal_core.cli.common import JsonOption, LibraryOption, emit
from skill_marshal_core.governance.settings import Settings
from skill_marshal_core.governance.status import read_status
from skill_marshal_core.library.library import Library, library_folder
from skill_marshal_core.library.records import Decision, EpisodeRecord

VerdictArgument = Annotated[str, typer.Argument(metavar="ID", help="A decision's or a proposal's id, or 'latest'.")]


def status(library: LibraryOption = None, as_json: JsonOption = False) -> None:
    """Show the release, and the proposals that wait."""
    with Library(library_folder(library)) as opened:
        opened.active()
        now = read_status(opened, Settings())
    lines = [f"generation {now.generation}{', activations paused' if now.paused else ''}"]
    lines += [f"  {skill}: {ecm.label} ({ecm.id[:12]})" for skill, ecm in now.ecms.items()]
    lists = {
        "deployed": [f"{name} (anchor: generation {now.anchors[name]})" for name in now.compositions],
        "queue": now.queue,
        "to review": now.to_review,
        "held": now.held,
        "quarantine": [f"{what} ({object_id[:12]})" for object_id, what in now.quarantine.items()],
    }
    lines += [f"{title}: {', '.join(items)}" for title, items in lists.items() if items]
    # The monitor's state depends on the governor's settings, so only the governor can state it.
    emit(as_json, now.model_dump(mode="json", exclude={"monitor", "monitor_detail"}), "\n".join(lines))


def history(
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="How many of the latest to show.")] = 20,
    episodes: Annotated[bool, typer.Option("--episodes", help="Show the robot's episodes instead.")] = False,
    library: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the decisions, oldest first."""
    with Library(library_folder(library)) as opened:
        records = opened.ledger.episodes(limit) if episodes else opened.ledger.decisions(limit)
    data = {"episodes" if episodes else "decisions": [each.model_dump(mode="json") for each in records]}
    emit(as_json, data, "\n".join(map(_line, records)) or "none yet")


def _line(record: Decision | EpisodeRecord) -> str:
    start = f"{datetime.fromtimestamp(record.time):%Y-%m-%d %H:%M:%S}  generation {record.generation}"
    if isinstance(record, EpisodeRecord):
        return f"{start}  {record.composition}  {record.outcome} after {record.steps} steps  {record.cause}".rstrip()
    labels = [f"{skill}={ecm.label}" for skill, ecm in record.ecms.items() if record.proposal_id]
    parts = [start, record.id, record.kind, record.verdict, *labels, record.actor and f"by {record.actor}"]
    return f"{'  '.join(filter(None, parts))}\n    {record.reason}"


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
