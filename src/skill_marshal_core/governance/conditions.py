"""Finds the preconditions and invariants that an edit of a composition does not keep."""

from __future__ import annotations

from skill_marshal_core.composition.spec import Composition, Phase


def dropped_conditions(old: Composition, new: Composition) -> list[str]:
    """Names each condition of `old` that `new` does not keep word for word.

    A phase's conditions must stay with its name, and pass to any new phase that runs its skill. So a phase may be
    renamed, but its work may not move to a phase without them.
    """
    before = {(phase.name, phase.skill) for phase in old.phases}
    added = [phase for phase in new.phases if (phase.name, phase.skill) not in before]
    dropped = []
    for phase in old.phases:
        heirs = [each for each in new.phases if each.name == phase.name]
        heirs += [each for each in added if each.skill == phase.skill]
        for kind, text in _conditions(phase):
            if not heirs or not all((kind, text) in _conditions(heir) for heir in heirs):
                dropped.append(f"the {kind} '{text}' of phase '{phase.name}'")
    return dropped


def _conditions(phase: Phase) -> list[tuple[str, str]]:
    kinds = {"precondition": phase.preconditions, "invariant": phase.invariants}
    return [(kind, " ".join(text.split())) for kind, texts in kinds.items() for text in texts]
