"""Runs a proposal's selector."""

from __future__ import annotations

import time

from skill_marshal_core.evaluation.evidence import Judgement
from skill_marshal_core.evaluation.matchups import Case, matchups, next_attempt
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.selectors.certified import judge_certified
from skill_marshal_core.evaluation.selectors.fixed_sample import judge_by_paper
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.governance.intake import Offer, admit
from skill_marshal_core.library.library import Library
from skill_marshal_core.sim.versions import software


def judge(case: Case, prober: Prober) -> Judgement:
    """The verdict, with the settings and software versions that are needed to check it."""
    started = time.monotonic()
    judgement = (judge_certified if case.proposal.selector == "certified" else judge_by_paper)(case, prober)
    engines = {comparison.engine for comparison in judgement.evidence.comparisons}
    terms = {
        "generation": case.proposal.generation,
        "attempt": case.proposal.attempt,
        "settings": case.settings.model_dump(mode="json"),
        "software": {name: version for engine in engines for name, version in software(engine).items()},
        "steps": prober.simulated,
        "seconds": round(time.monotonic() - started, 3),
    }
    return judgement.model_copy(update={"evidence": judgement.evidence.model_copy(update=terms)})


def dry_run_case(library: Library, settings: Settings, offer: Offer) -> Case:
    """The case that `offer` would make as the next attempt. It takes no lock and spends nothing."""
    proposal, files = admit(library, settings, offer)
    release = library.active()
    proposal = next_attempt(library.ledger, proposal, release.generation)
    return Case(proposal, settings, matchups(library.ledger, library.objects.with_unsaved(files), release, proposal))
