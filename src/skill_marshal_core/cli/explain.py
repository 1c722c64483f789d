"""`skill-marshal explain` and `replay`, which show the evidence behind a verdict."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from skill_marshal_core.cli.options import AtomicOption, EngineOption, JsonOption, LibraryOption, ScenarioOption
from skill_marshal_core.cli.output import emit
from skill_marshal_core.errors import BadArgumentError
from skill_marshal_core.fleet.trial_reports import report_on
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
        int,
        typer.Option(
            min=0, max=100, help="Show what camera skills saw on this many flipped seeds; 0 simulates nothing."
        ),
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
        proposal = opened.ledger.find_proposal(decision.proposal_id)
        trial = report_on(opened.ledger, proposal) if proposal.trial else None
        write_page(decision, output, others, atomic, opened.objects, seeds, trial)
    emit(as_json, {"decision_id": decision.id, "path": str(output)}, [f"wrote {output}"])


def replay(
    verdict: Annotated[
        str, typer.Argument(metavar="ID", help="A verdict, as for 'explain'; or a composition, as for 'probe'.")
    ] = "latest",
    seed: Annotated[int | None, typer.Option(min=0, max=2**62, help="By default the first that flipped.")] = None,
    comparison: Annotated[int, typer.Option(min=1, help="Which of the verdict's comparisons.")] = 1,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default ID-SEED.gif.")] = None,
    height: Annotated[int, typer.Option(min=64, max=1080, help="In pixels.")] = 360,
    library: LibraryOption = None,
    as_json: JsonOption = False,
    camera: Annotated[str, typer.Option(help="One of the scene's, such as frontview; by default a close view.")] = "",
    atomic: AtomicOption = None,
    scenario: ScenarioOption = "",
    engine: EngineOption = "auto",
) -> None:
    """Film one seed as a GIF: of a probe, or of a verdict with old and new side by side."""
    from skill_marshal_core.api.lookup import find_program, is_composition
    from skill_marshal_core.report.replay import film_programs, replay_seed

    if atomic or is_composition(verdict, library):
        if seed is None:
            raise BadArgumentError("a probe's replay needs --seed; 'skill-marshal probe' names those that failed")
        program = find_program(verdict, atomic, library, scenario)
        name = program.composition.name
        output = output or Path(f"{name.replace('/', '_')}-{seed}.gif")
        (failure,) = film_programs({name: program}, seed, engine, output, height, camera)
        outcome, why = (
            "failure" if failure else "success",
            failure.model_dump(include={"phase", "cause"}) if failure else {},
        )
        shown = f"wrote {output}: seed {seed}, {outcome}" + (f" in {failure.phase}: {failure.cause}" if failure else "")
        emit(as_json, {"path": str(output), "seed": seed, "outcome": outcome, **why}, [shown])
        return
    if scenario or engine != "auto":
        raise BadArgumentError("--scenario and --engine are for a probe; a verdict's --comparison has its own")
    with Library(library_folder(library)) as opened:
        decision = _with_evidence(opened.ledger, verdict)
        if finished := completed(opened.ledger, decision.proposal_id):
            decision = finished.within(decision)
        result = replay_seed(opened.objects, decision, comparison, seed, output, height, camera)
    shown = f"wrote {result.path}: seed {result.seed}, old {result.old}, new {result.new}"
    emit(as_json, result._asdict(), [shown])
