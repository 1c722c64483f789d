"""`skill-marshal explain` and `replay`, which show the evidence behind a verdict."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from skill_marshal_core.cli.options import JsonOption, LibraryOption
from skill_marshal_core.cli.output import emit
from skill_marshal_core.governance.late_atomic import completed
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library, library_folder
from skill_marshal_core.library.records import Decision

VerdictArgument = Annotated[
    str, typer.Argument(metavar="ID", help="A decision's or a proposal's id, its start, or 'latest'.")
]


def _with_evidence(ledger: Ledger, key: str) -> Decision:
    """The verdict that `key` names. For an extension that failed or was cancelled, the one that it went on from."""
    found = ledger.verdict(key)
    if found.kind != "extended_verdict" or "comparisons" in found.evidence:
        return found
    return [each for each in ledger.decisions(proposal_id=found.proposal_id) if "comparisons" in each.evidence][-1]


def explain(
    verdict: VerdictArgument = "latest",
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default ID.html.")] = None,
    seeds: Annotated[
        int, typer.Option(min=0, max=100, help="Show what camera skills saw on this many lost seeds, and gained ones.")
    ] = 2,
    library: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a verdict's evidence as one self-contained HTML page."""
    from skill_marshal_core.report.explain import write_page

    with Library(library_folder(library)) as opened:
        decision = _with_evidence(opened.ledger, verdict)
        history = opened.ledger.decisions(proposal_id=decision.proposal_id)
        atomic = completed(opened.ledger, decision.proposal_id)
        output, others = output or Path(f"{decision.id}.html"), [each for each in history if each.id != decision.id]
        write_page(decision, output, others, atomic, opened.objects, seeds)
    emit(as_json, {"decision_id": decision.id, "path": str(output)}, [f"wrote {output}"])


def replay(
    verdict: VerdictArgument = "latest",
    seed: Annotated[int | None, typer.Option(min=0, max=2**62, help="By default the first that flipped.")] = None,
    comparison: Annotated[int, typer.Option(min=1, help="Which of the verdict's comparisons.")] = 1,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default ID-SEED.gif.")] = None,
    height: Annotated[int, typer.Option(min=64, max=1080, help="In pixels.")] = 360,
    library: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Film one seed of a verdict, old and new side by side, as a GIF."""
    from skill_marshal_core.report.replay import replay_seed

    with Library(library_folder(library)) as opened:
        decision = _with_evidence(opened.ledger, verdict)
        if atomic := completed(opened.ledger, decision.proposal_id):
            decision = atomic.within(decision)
        result = replay_seed(opened.objects, decision, comparison, seed, output, height)
    shown = f"wrote {result.path}: seed {result.seed}, old {result.old}, new {result.new}"
    emit(as_json, result._asdict(), [shown])
