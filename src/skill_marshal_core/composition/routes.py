"""The ways that an episode can take through a composition's phases."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from skill_marshal_core.composition.phase import Phase
from skill_marshal_core.errors import unknown
from skill_marshal_core.schema import digest_of

END = "end"
"""The `goto` that leads past the last phase."""
MAX_JUMPING_PHASES = 62
"""An episode keeps the phases that it has been in as the bits of one number."""


class Place(NamedTuple):
    """A phase that is about to be entered, or one that `acts` since its preconditions held. No name is the end."""

    phase: str
    acts: bool = False


class Route(NamedTuple):
    """One step from place to place. `terms` stands for what decides that it is taken, and is empty if nothing does."""

    source: Place
    target: Place
    terms: str = ""


FINISH = Place("")


def position_of(phases: Sequence[Phase], goto: str) -> int:
    """Where a `goto` leads. The end is one past the last phase."""
    return [*(phase.name for phase in phases), END].index(goto)


def routes_of(phases: Sequence[Phase]) -> set[Route]:
    """Every route within one round."""
    places, found = [*(Place(phase.name) for phase in phases), FINISH], set()
    named = {END: FINISH} | {place.phase: place for place in places}
    for number, phase in enumerate(phases):
        acting, terms = Place(phase.name, True), ""
        found.add(Route(places[number], acting))
        for branch in phase.next:
            terms = digest_of([terms, branch.when, branch.goto])
            found.add(Route(acting, named[branch.goto], terms))
        if all(branch.when is not None for branch in phase.next):
            found.add(Route(acting, places[number + 1], terms))
        if retry := phase.on_failure:
            fails = digest_of([retry.times, phase.until, phase.budget, phase.on_timeout])
            found.add(Route(acting, named[retry.goto], fails))
            if phase.preconditions:
                found.add(Route(places[number], named[retry.goto], digest_of([retry.times, phase.preconditions])))
    return found


def reachable(routes: Iterable[Route], start: Place) -> set[Place]:
    onward: dict[Place, list[Place]] = {}
    for route in routes:
        onward.setdefault(route.source, []).append(route.target)
    found, waiting = {start}, [start]
    while waiting:
        waiting += (new := set(onward.get(waiting.pop(), ())) - found)
        found |= new
    return found


def check_routes(phases: Sequence[Phase]) -> None:
    """Raises `ValueError` for a `goto` that names no phase, and for a phase that no episode could reach."""
    if not any(phase.jumps for phase in phases):
        return
    if len(phases) > MAX_JUMPING_PHASES:
        raise ValueError(f"with 'next' or 'on_failure' a composition may have at most {MAX_JUMPING_PHASES} phases")
    names = [phase.name for phase in phases]
    if END in names:
        raise ValueError(f"no phase may be named '{END}' where phases jump, since 'goto: {END}' leads past the last")
    for phase in phases:
        for goto in phase.jumps:
            if goto not in (*names, END):
                raise ValueError(f"phase '{phase.name}' goes to an {unknown('phase', goto, [*names, END])}")
        if phase.on_failure and phase.on_failure.goto not in names:
            raise ValueError(
                f"phase '{phase.name}': 'on_failure' must name a phase; without it a failure ends the episode"
            )
    found = reachable(routes_of(phases), Place(names[0]))
    if lost := [name for name in names if Place(name) not in found]:
        raise ValueError(f"phase '{lost[0]}' is unreachable: no phase before it goes on to it, and no 'goto' names it")
