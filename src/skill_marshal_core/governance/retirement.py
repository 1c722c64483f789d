"""Takes a composition, or a skill that none uses, out of the release. Its history, attempts and quarantine stay."""

from __future__ import annotations

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.evaluation.matchups import subjects_using
from skill_marshal_core.governance.activation import refuse_paused
from skill_marshal_core.governance.changes import Retire
from skill_marshal_core.governance.history import because, record
from skill_marshal_core.governance.validity import lapse
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import IN_QUEUE, Decision


def retire(library: Library, command: Retire) -> Decision:
    ledger, name = library.ledger, command.name
    head = ledger.head()
    if name not in head.ecms and name not in head.compositions:
        raise MarshalError(
            Code.NOT_FOUND, unknown("composition or skill", f"{name:.200}", [*head.compositions, *head.ecms])
        )
    refuse_paused(ledger)
    if name in head.ecms and (
        users := [each for each in subjects_using(library.objects, head, [name]) if each != name]
    ):
        raise MarshalError(Code.WRONG_STATE, f"'{name}' is used by {', '.join(users)}; retire or edit that first")
    ecms = {skill: ecm for skill, ecm in head.ecms.items() if skill != name}
    homes = {ecm.task for ecm in ecms.values()}
    kept = {
        "ecms": ecms,
        "tasks": {task: task_id for task, task_id in head.tasks.items() if task in homes},
        "compositions": {each: object_id for each, object_id in head.compositions.items() if each != name},
    }
    release = head.followed_by({}, {}, origin="adoption").model_copy(update=kept)
    reason, skill = because(f"retired {name}", command.reason), name if name in head.ecms else ""
    decision = Decision(
        kind="retirement", reason=reason, skill=skill, actor=command.actor, evidence={"removed": [name]}
    )
    decision = record(ledger, decision, release)
    for proposal in ledger.proposals(*IN_QUEUE):
        if name in proposal.files():
            lapse(library, proposal, f"'{name}' was retired")
    return decision
