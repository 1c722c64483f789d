"""Finds what an edit of a composition loosens or leaves unprobed, so that a person must see it."""

from __future__ import annotations

from skill_marshal_core.composition.routes import FINISH, Place, Route, reachable, routes_of
from skill_marshal_core.composition.spec import Composition, Phase


def edit_concerns(old: Composition, new: Composition) -> list[str]:
    """A clause for each thing in the edit from `old` to `new` that no probe can vouch for."""
    found = [f"it does not keep {condition}" for condition in dropped_conditions(old, new)]
    found += [f"it lets an episode go round the conditions of phase '{name}'" for name in _bypassed(old, new)]
    found += [
        f"it adds or changes the call of '{phase.call.name}' in phase '{phase.name}', which is never probed"
        for phase in new.phases
        if phase.call and _circumstances(new, phase) not in [_circumstances(old, each) for each in old.phases]
    ]
    return found + [
        f"it {'changes' if name in new.scenarios else 'drops'} the scenario '{name}'"
        for name, scenario in old.scenarios.items()
        if name not in new.scenarios or old.under(scenario).task != old.under(new.scenarios[name]).task
    ]


def dropped_conditions(old: Composition, new: Composition) -> list[str]:
    """Names each condition of `old` that `new` does not keep word for word.

    A phase's conditions must stay with its name, and pass to any new phase that does its work. So a phase may be
    renamed, but its work may not move to a phase without them.
    """
    dropped = []
    for phase in old.phases:
        heirs = _heirs(phase, old, new)
        for kind, text in _conditions(phase):
            if not heirs or not all((kind, text) in _conditions(heir) for heir in heirs):
                dropped.append(f"the {kind} '{text}' of phase '{phase.name}'")
    return dropped


def _bypassed(old: Composition, new: Composition) -> list[str]:
    """The phases with conditions that an episode has a new way round: to a phase that they guarded, or to the end."""
    found, successors = [], {phase.name: [heir.name for heir in _heirs(phase, old, new)] for phase in old.phases}
    for guard in old.phases:
        if not (_conditions(guard) and successors[guard.name]):
            continue
        before, after = _round(old, [guard.name]), _round(new, successors[guard.name])
        was_open, is_open = ({route.target for route in routes} for routes in (before, after))
        guarded = [name for name in successors if Place(name, True) not in was_open]
        opened = any(Place(heir, True) in is_open for name in guarded for heir in successors[name])
        if opened or (FINISH in is_open and not after <= before):
            found.append(guard.name)
    return found


def _round(composition: Composition, avoided: list[str]) -> set[Route]:
    """The routes that an episode can take while none of the `avoided` phases has acted."""
    routes = {each for each in routes_of(composition.phases) if each.target not in [Place(n, True) for n in avoided]}
    places = reachable(routes, Place(composition.phases[0].name))
    return {route for route in routes if route.source in places}


def _circumstances(composition: Composition, phase: Phase) -> tuple[object, ...]:
    """All that decides whether, when and how often a robot makes a phase's call, and what it sends."""
    if phase.call is None:
        return ()
    leading = {route for route in routes_of(composition.phases) if route.target == Place(phase.name)}
    repeating = {route for route in routes_of(composition.phases) if route.terms}
    return phase, leading, repeating, composition.repeat


def _heirs(phase: Phase, old: Composition, new: Composition) -> list[Phase]:
    before = [(each.name, each.work) for each in old.phases]
    added = [each for each in new.phases if (each.name, each.work) not in before]
    return [each for each in new.phases if each.name == phase.name or (each in added and _same_work(each, phase))]


def _same_work(one: Phase, other: Phase) -> bool:
    return one.skill == other.skill if one.skill else one.work == other.work


def _conditions(phase: Phase) -> list[tuple[str, str]]:
    kinds = {"precondition": phase.preconditions, "invariant": phase.invariants}
    return [(kind, " ".join(text.split())) for kind, texts in kinds.items() for text in texts]
