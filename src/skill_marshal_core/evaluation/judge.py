"""Runs a proposal's selector."""

from __future__ import annotations

import pkgutil
import time

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation import selectors
from skill_marshal_core.evaluation.evidence import Judgement
from skill_marshal_core.evaluation.matchups import Case, program_key
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.sim.software import own_software, software_of


def judge(case: Case, prober: Prober) -> Judgement:
    """The verdict, with the settings and software versions that are needed to check it."""
    started, name = time.monotonic(), case.proposal.selector
    kind = selectors.SELECTORS[name]
    if case.earlier:
        _check_unchanged(case)
    judgement: Judgement = pkgutil.resolve_name(f"{selectors.__name__}.{kind.judge}")(case, prober)
    replaced = {
        each.subject: names
        for each in judgement.evidence.comparisons
        if (names := [phase.name for phase in each.candidate.composition.phases if phase.call])
    }
    terms = {
        "replaced": replaced,
        "generation": case.proposal.generation,
        "attempt": case.proposal.attempt,
        "settings": case.settings.model_dump(mode="json"),
        "software": _software(case, judgement),
        "steps": prober.simulated,
        "seconds": round(time.monotonic() - started, 3),
    }
    reason = judgement.reason
    for subject, names in replaced.items():
        reason += f"; in {subject} a stand-in replaced the call of phase {', '.join(map(repr, names))}"
    unchecked = [limit for limit in selectors.LIMITS if getattr(case.settings, limit) and limit not in kind.terms]
    if unchecked and judgement.verdict == "accept":
        reason = f"{name} does not check {' or '.join(unchecked)}; {reason}"
    return judgement.model_copy(update={"reason": reason, "evidence": judgement.evidence.model_copy(update=terms)})


def _check_unchanged(case: Case) -> None:
    """Refuses to add pairs to stored ones that another network, runtime or renderer gave."""
    stored = case.earlier.get("software", {})
    for program in (side for matchup in case.matchups for side in (matchup.reference, matchup.candidate)):
        program.verify()
        for name, now in own_software(program).items():
            if (then := stored.get(name, now)) != now:
                cause = f"its pairs ran with {name} {then}, which is now {now}; propose it again"
                raise MarshalError(Code.WRONG_STATE, f"proposal {case.proposal.id} cannot be extended: {cause}")


def _software(case: Case, judgement: Judgement) -> dict[str, str]:
    found: dict[str, str] = {}
    for comparison in judgement.evidence.comparisons:
        keys = comparison.reference.lineup.key, comparison.candidate.lineup.key
        programs = [side for each in case.matchups for side in (each.reference, each.candidate)]
        found |= software_of([each for each in programs if program_key(each) in keys], comparison.engine)
    return found
