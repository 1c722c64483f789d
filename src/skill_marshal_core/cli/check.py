"""`skill-marshal check`."""

from __future__ import annotations

import dataclasses
import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from skill_marshal_core.cli.offer_options import (
    AlsoOption,
    CompositionOption,
    FileArgument,
    SelectorOption,
    SkillOption,
    build_offer,
)
from skill_marshal_core.cli.options import (
    ClusterOption,
    EngineOption,
    JsonOption,
    LibraryOption,
    NoCacheOption,
    WorkersOption,
)
from skill_marshal_core.cli.output import check_writable, exit_with_verdict, progress_bars
from skill_marshal_core.errors import MarshalError
from skill_marshal_core.evaluation.judge import dry_run_case, judge
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.governance.history import about
from skill_marshal_core.governance.intake import refuse_quarantined
from skill_marshal_core.governance.saved_settings import changed, saved_terms
from skill_marshal_core.library.library import Library, library_folder
from skill_marshal_core.library.records import Proposal
from skill_marshal_core.library.replica import pulled
from skill_marshal_core.sim.cluster import open_engines
from skill_marshal_core.sim.versions import software

_LOG = logging.getLogger("skill_marshal")
_DEFAULT = Settings()


def _setting(name: str) -> Any:
    return typer.Option(help=Settings.model_fields[name].description)


def check(
    context: typer.Context,
    file: FileArgument = None,
    skill: SkillOption = "",
    also: AlsoOption = None,
    composition: CompositionOption = "",
    selector: SelectorOption = _DEFAULT.selector,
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
    engine: EngineOption = "auto",
    workers: WorkersOption = 0,
    cluster: ClusterOption = "",
    no_cache: NoCacheOption = False,
    explain: Annotated[Path | None, typer.Option(metavar="HTML", help="Also write the evidence as a page.")] = None,
    library: LibraryOption = None,
    as_json: JsonOption = False,
) -> None:
    """Judge a candidate as the governor would, and change nothing.

    Exits 0 accept, 1 reject, 3 inconclusive. A setting that no flag gives is that of the library's last governor, if it
    had one.
    """
    _DEFAULT.pick_selector(selector)
    flags = {name: context.params[name] for name in Settings.model_fields if _is_given(context, name)}
    folder = library_folder(library)
    settings = changed(saved_terms(folder) or _DEFAULT, flags, "check")
    offer = dataclasses.replace(build_offer(file, skill, also, composition), dry_run=True)
    with Library(folder) as opened:
        case = dry_run_case(opened, settings, offer)
        _warn_of_differences(opened, case.proposal)
    if explain is not None:
        check_writable(explain)
    with open_engines(workers, cluster) as engines, progress_bars() as report:
        judgement = judge(case, Prober(engines, settings.engine, None if no_cache else opened.probe_cache, report))
    decision = about(
        case.proposal, kind="dry_run", generation=case.proposal.generation, **judgement.model_dump(mode="json")
    )
    if explain is not None:
        from skill_marshal_core.report.explain import write_page

        write_page(decision, explain)
    exit_with_verdict(decision, as_json)


def _is_given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


def _warn_of_differences(library: Library, proposal: Proposal) -> None:
    """Says where the governor could answer otherwise."""
    try:
        refuse_quarantined(library, proposal)
    except MarshalError as error:
        _LOG.warning("the governor would refuse this: %s", error)
    if source := pulled(library.folder):
        for name, version in software("native").items():
            if (theirs := source.software.get(name, version)) != version:
                _LOG.warning("%s is %s here and %s at the governor, so the verdicts may differ", name, version, theirs)
