"""Runs a proposal's selector."""

from __future__ import annotations

import pkgutil
import time

from skill_marshal_core.evaluation import selectors
from skill_marshal_core.evaluation.evidence import Judgement
from skill_marshal_core.evaluation.matchups import Case
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.sim.versions import software


def judge(case: Case, prober: Prober) -> Judgement:
    """The verdict, with the settings and software versions that are needed to check it."""
    started, name = time.monotonic(), case.proposal.selector
    kind = selectors.SELECTORS[name]
    judgement: Judgement = pkgutil.resolve_name(f"{selectors.__name__}.{kind.judge}")(case, prober)
    engines = {comparison.engine for comparison in judgement.evidence.comparisons}
    terms = {
        "generation": case.proposal.generation,
        "attempt": case.proposal.attempt,
        "settings": case.settings.model_dump(mode="json"),
        "software": {name: version for engine in engines for name, version in software(engine).items()},
        "steps": prober.simulated,
        "seconds": round(time.monotonic() - started, 3),
    }
    reason = judgement.reason
    unchecked = [limit for limit in selectors.LIMITS if getattr(case.settings, limit) and limit not in kind.terms]
    if unchecked and judgement.verdict == "accept":
        reason = f"{name} does not check {' or '.join(unchecked)}; {reason}"
    return judgement.model_copy(update={"reason": reason, "evidence": judgement.evidence.model_copy(update=terms)})
