"""`skill-marshal check`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from skill_marshal_core.cli import common
from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.governance.judge import dry_run_case, judge
from skill_marshal_core.governance.probes import Prober
from skill_marshal_core.governance.releases import about
from skill_marshal_core.governance.settings import Settings
from skill_marshal_core.library.library import Library, library_folder
from skill_marshal_core.schema import validate
from skill_marshal_core.sim.cluster import open_engines

_EXIT = {"accept": 0, "reject": common.EXIT_REJECT, "inconclusive": common.EXIT_INCONCLUSIVE}
_DEFAULT = Settings()


def _setting(name: str) -> Any:
    return typer.Option(help=Settings.model_fields[name].description)


def check(
    context: typer.Context,
    file: Annotated[Path | None, typer.Argument(help="The candidate ECM.")] = None,
    skill: Annotated[str, typer.Option(help="The skill that it would replace.")] = "",
    also: Annotated[list[str] | None, typer.Option(metavar="SKILL=FILE", help="Another candidate.")] = None,
    composition: Annotated[str, typer.Option(metavar="YAML", help="An edited composition.")] = "",
    selector: Annotated[
        str, typer.Option(help="certified, naive, freeze, atomic_only, full_reval or hybrid.")
    ] = _DEFAULT.selector,
    tau: Annotated[float, _setting("tau")] = _DEFAULT.tau,
    episodes: Annotated[int, _setting("episodes")] = _DEFAULT.episodes,
    first_seed: Annotated[int, _setting("first_seed")] = _DEFAULT.first_seed,
    margin: Annotated[float, _setting("margin")] = _DEFAULT.margin,
    alpha: Annotated[float, _setting("alpha")] = _DEFAULT.alpha,
    max_pairs: Annotated[int, _setting("max_pairs")] = _DEFAULT.max_pairs,
    min_success: Annotated[float, _setting("min_success")] = _DEFAULT.min_success,
    max_force: Annotated[float, _setting("max_force")] = _DEFAULT.max_force,
    max_speed: Annotated[float, _setting("max_speed")] = _DEFAULT.max_speed,
    max_duration: Annotated[float, _setting("max_duration")] = _DEFAULT.max_duration,
    engine: common.EngineOption = "auto",
    workers: common.WorkersOption = 0,
    cluster: common.ClusterOption = "",
    no_cache: common.NoCacheOption = False,
    explain: Annotated[Path | None, typer.Option(metavar="HTML", help="Also write the evidence as a page.")] = None,
    library: common.LibraryOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Judge a candidate as the governor would, and change nothing. Exits 0 accept, 1 reject, 3 inconclusive."""
    flags = {name: value for name, value in context.params.items() if name in Settings.model_fields}
    _DEFAULT.pick_selector(selector)
    settings = validate(Settings, flags, "check", Code.BAD_PARAMETER)
    candidates = [Candidate(skill, str(file or ""))] if file or skill else []
    offer = Offer(
        [*candidates, *map(_candidate, also or [])],
        load_composition(composition) if composition else None,
        dry_run=True,
    )
    with Library(library_folder(library)) as opened:
        case = dry_run_case(opened, settings, offer)
    with open_engines(workers, cluster) as engines, common.progress_bars() as report:
        judgement = judge(case, Prober(engines, engine, None if no_cache else opened.probe_cache, report))
    decision = about(
        case.proposal, kind="dry_run", generation=case.proposal.generation, **judgement.model_dump(mode="json")
    )
    if explain is not None:
        from skill_marshal_core.report.explain import write_page

        write_page(decision, explain)
    common.emit(as_json, decision.model_dump(mode="json"), f"{decision.verdict}: {decision.reason}")
    raise typer.Exit(_EXIT[decision.verdict])


def _candidate(text: str) -> Candidate:
    skill, separator, path = text.partition("=")
    if not separator:
        raise MarshalError(Code.BAD_PARAMETER, f"--also takes SKILL=FILE, got '{text}'")
    return Candidate(skill, path)
