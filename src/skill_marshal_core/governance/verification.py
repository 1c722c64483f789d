"""Checks that the networks which others run are still those that a proposal was judged with."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from contextlib import closing

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.matchups import plan_matchups
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.evaluation.worker import Worker, WorkerDiedError
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.postponing import slowly
from skill_marshal_core.library.records import Proposal
from skill_marshal_core.policies.kinds import planner_for


def refuse_changed(library: Library, settings: Settings, proposal: Proposal) -> None:
    """Verifies each shared network that `proposal` would run, in a process of its own and with no lock held.

    Raises:
        MarshalError: One has changed, or cannot be asked.
    """
    planned = plan_matchups(library.ledger, library.objects, library.ledger.head(), proposal, {})
    used = sorted({ecm_id for each in planned for ecm_id in each.candidate.ecms.values()})
    shared = tuple(each for each in used if (summary := library.summary(each)) and summary.shared)
    if shared and (error := slowly(("verified", shared), lambda: _fault(library, settings, shared))):
        raise MarshalError(error.code, f"proposal {proposal.id} cannot go live: {error}")


def _fault(library: Library, settings: Settings, ecm_ids: Sequence[str]) -> MarshalError | None:
    """The error is returned, since what slow work raises would pass the handlers of the change that asked for it."""
    try:
        with closing(Worker(settings.model_copy(update={"cluster": ""}), library.probe_cache)) as worker:
            worker.run(functools.partial(_verify, library.objects, ecm_ids), settings, lambda: False)
    except WorkerDiedError:
        return MarshalError(Code.PROBE_FAILED, "the process that verifies its skills died")
    except MarshalError as error:
        return error
    return None


def _verify(objects: ObjectStore, ecm_ids: Sequence[str], _: Prober) -> None:
    for ecm_id in ecm_ids:
        if planner := planner_for(objects.ecm(ecm_id)):
            planner.verify()
