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
        for phase in _changed_calls(old, new)
        if phase.call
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
    dropped, heirs, kept = [], _heirs(old, new), {phase.name: set(_conditions(phase)) for phase in new.phases}
    for phase in old.phases:
        for kind, text in _conditions(phase):
            if not heirs[phase.name] or not all((kind, text) in kept[heir] for heir in heirs[phase.name]):
                dropped.append(f"the {kind} '{text}' of phase '{phase.name}'")
    return dropped


def _bypassed(old: Composition, new: Composition) -> list[str]:
    """The phases with conditions that an episode has a new way round: to a phase that they guarded, or to the end."""
    found, heirs, old_routes, new_routes = [], _heirs(old, new), routes_of(old.phases), routes_of(new.phases)
    for guard in old.phases:
        if not (_conditions(guard) and heirs[guard.name]):
            continue
        before, after = _round(old, old_routes, {guard.name}), _round(new, new_routes, heirs[guard.name])
        was_open, is_open = ({each.target.phase for each in routes if each.target.acts} for routes in (before, after))
        opened = any(not is_open.isdisjoint(heirs[name]) for name in heirs.keys() - was_open)
        if opened or (any(each.target == FINISH for each in after) and not after <= before):
            found.append(guard.name)
    return found


def _round(composition: Composition, routes: set[Route], avoided: set[str]) -> set[Route]:
    """Those of its `routes` that an episode can take while none of the `avoided` phases has acted."""
    routes = {each for each in routes if not (each.target.acts and each.target.phase in avoided)}
    places = reachable(routes, Place(composition.phases[0].name))
    return {route for route in routes if route.source in places}


def _changed_calls(old: Composition, new: Composition) -> list[Phase]:
    """The phases of `new` whose call is new, sends something else, or may be made at another time or more often."""
    calling, earlier = [phase for phase in new.phases if phase.call], {phase.name: phase for phase in old.phases}
    if not calling or (old.repeat, old.phases[0].name) != (new.repeat, new.phases[0].name):
        return calling
    routes = routes_of(new.phases)
    changed = routes ^ routes_of(old.phases)
    if any(route.terms for route in changed):
        return calling
    # One search, from a place that leads to the end of each changed route, finds all that lies after any of them.
    origin = Place("", acts=True)
    later = reachable(routes | {Route(origin, route.target) for route in changed}, origin)
    return [phase for phase in calling if phase != earlier.get(phase.name) or Place(phase.name) in later]


def _heirs(old: Composition, new: Composition) -> dict[str, set[str]]:
    """For each phase of `old`, the names in `new` of itself and of the added phases that do its work."""
    before, names = {phase.name: phase.work for phase in old.phases}, {phase.name for phase in new.phases}
    added = [phase for phase in new.phases if phase.work != before.get(phase.name)]
    return {
        phase.name: ({phase.name} & names) | {each.name for each in added if _same_work(each, phase)}
        for phase in old.phases
    }


def _same_work(one: Phase, other: Phase) -> bool:
    return one.skill == other.skill if one.skill else one.work == other.work


def _conditions(phase: Phase) -> list[tuple[str, str]]:
    kinds = {"precondition": phase.preconditions, "invariant": phase.invariants}
    return [(kind, " ".join(text.split())) for kind, texts in kinds.items() for text in texts]
