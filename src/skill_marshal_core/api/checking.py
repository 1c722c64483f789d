"""Judges a candidate as the governor would, and changes nothing. `skill-marshal check` prints its result."""

from __future__ import annotations

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.errors import BadArgumentError, Code, MarshalError
from skill_marshal_core.evaluation.interim import Interim
from skill_marshal_core.evaluation.judge import judge
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.settings import Settings, changed
from skill_marshal_core.governance.activation import concerns, noting
from skill_marshal_core.governance.attempts import examined_case
from skill_marshal_core.governance.intake import Candidate, Examined, Offer, examine
from skill_marshal_core.governance.quarantine import in_quarantine
from skill_marshal_core.governance.saved_settings import library_settings
from skill_marshal_core.governance.verdicts import verdict_on
from skill_marshal_core.library.library import Library, library_folder
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Decision
from skill_marshal_core.library.replica import pulled
from skill_marshal_core.schema import is_yaml_path
from skill_marshal_core.sim.cluster import open_engines
from skill_marshal_core.sim.progress import Report
from skill_marshal_core.sim.versions import software

_LOG = logging.getLogger("skill_marshal")


def check(
    file: str | Path | None = None,
    skill: str = "",
    library: str | Path | None = None,
    *,
    also: Mapping[str, str | Path] | None = None,
    composition: str | Path = "",
    cache: bool = True,
    **settings: object,
) -> Decision:
    """Judges a candidate against the live release, as a dry run that spends no attempt.

    Args:
        file: The candidate ECM, or with no `skill` an edited composition's YAML.
        skill: The skill that it would replace.
        library: The library's folder; by default `$SKILL_MARSHAL_LIBRARY`.
        also: More candidates, by skill, to be judged as one change.
        composition: An edited composition's YAML, likewise.
        cache: Whether to read and write cached probes.
        settings: Any of the governor's settings, such as `tau=2`. The rest are the library's.

    Returns:
        The decision, whose attributes are the keys of `skill-marshal check --json`.

    Raises:
        MarshalError: The input is bad, or a probe failed. A reject is no error.
    """
    if not isinstance(also or {}, Mapping):
        raise BadArgumentError(
            f"also maps skills to files, as in {{'pick/lift': 'lift.safetensors'}}; got {also!r:.60}"
        )
    more = [(name, str(path)) for name, path in (also or {}).items()]
    return check_offer(offer_from(file, skill, more, str(composition)), library, settings, cache)


def offer_from(
    file: str | Path | None, skill: str, also: Sequence[tuple[str, str]], composition: str, label: str = ""
) -> Offer:
    """The offer that the arguments of `check` or `propose` name."""
    if is_yaml_path(str(file)) and not skill and not composition:
        file, composition = None, str(file)
    if bool(file) != bool(skill):
        raise MarshalError(
            Code.BAD_PARAMETER, "a candidate is FILE --skill NAME; 'skill-marshal status' lists the skills"
        )
    candidates = [Candidate(skill, str(file), label=label)] if file else []
    candidates += [Candidate(name, path) for name, path in also]
    return Offer(candidates, load_composition(composition, held=True) if composition else None)


def check_offer(
    offer: Offer,
    library: str | Path | None,
    changes: Mapping[str, object],
    cache: bool = True,
    report: Report | None = None,
    on_interim: Callable[[Interim], None] = lambda _: None,
    on_decision: Callable[[Decision, ObjectStore], None] = lambda *_: None,
) -> Decision:
    """Does `check` on an offer, under the library's settings with `changes`. `on_decision` gets the files too."""
    Settings().pick_selector(str(changes.get("selector", "")))
    with Library(library_folder(library)) as opened:
        settings = changed(library_settings(opened) or Settings(), changes, "check")
        examined = examine(opened, settings, dataclasses.replace(offer, dry_run=True))
        case = examined_case(opened, settings, examined)
        objects, summaries = opened.objects.with_unsaved(examined.files), {each.id: each for each in examined.summaries}
        worries = concerns(objects, opened.active(), case.proposal, summaries.get)
        _warn_of_differences(opened, examined)
    with open_engines(settings.workers, settings.cluster) as engines:
        prober = Prober(engines, settings.engine, opened.probe_cache if cache else None, report)
        prober.on_interim = on_interim
        judgement = judge(case, prober)
    decision = verdict_on(case.proposal, judgement).model_copy(update={"generation": case.proposal.generation})
    on_decision(decision := decision if judgement.verdict == "reject" else noting(decision, *worries), objects)
    return decision


def _warn_of_differences(library: Library, examined: Examined) -> None:
    """Says where the governor could answer otherwise."""
    if cause := in_quarantine(library, examined.fingerprints):
        _LOG.warning("the governor would refuse this: %s", cause)
    if source := pulled(library.folder):
        for name, version in software("native").items():
            if (theirs := source.software.get(name, version)) != version:
                _LOG.warning("%s is %s here and %s at the governor, so the verdicts may differ", name, version, theirs)
