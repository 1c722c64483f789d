"""`skill-marshal check`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from skill_marshal_core.api.checking import check_offer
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
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Decision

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
    atomic_first: Annotated[int, _setting("atomic_first")] = _DEFAULT.atomic_first,
    max_slowdown: Annotated[float, _setting("max_slowdown")] = _DEFAULT.max_slowdown,
) -> None:
    """Judge a candidate as the governor would, and change nothing.

    Exits 0 accept, 1 reject, 3 inconclusive. A setting that no flag gives is that of the library's last governor, if it
    had one.
    """
    flags = {name: context.params[name] for name in Settings.model_fields if _is_given(context, name)}
    offer = build_offer(file, skill, also, composition)
    if explain is not None:
        check_writable(explain)

    def save_page(decision: Decision, objects: ObjectStore) -> None:
        if explain is not None:
            from skill_marshal_core.report.explain import write_page

            write_page(decision, explain, objects=objects)

    with progress_bars() as report:
        decision = check_offer(offer, library, flags, not no_cache, report, report.note, save_page)
    exit_with_verdict(decision, as_json)


def _is_given(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"
