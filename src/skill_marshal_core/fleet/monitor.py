"""Watches each update on the robot, by pairing its outcomes with the latest of the release before it.

The old rate is never taken as known: thirty lucky old episodes would then condemn an unchanged robot. A watch reads its
composition's outcomes again after each of its episodes, which an anytime-valid test allows, and stores what it found.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from skill_marshal_core.errors import MarshalError
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import EpisodeRecord, Outcome, Record, Release

WINDOW = 4096
"""The most episodes of either release that are read."""
KEPT_EPISODES = 100_000
"""The latest episodes that the ledger keeps, besides those that the monitor may still read."""
_PRUNE_EVERY = 1000
_ENOUGH_TO_TELL = 10
_HISTORY = 64
"""Generations before an update in which its old outcomes are looked for."""

State = Literal["harmful", "blind", "watching", "clear", "idle", "off"]
_MOST_URGENT_FIRST: tuple[State, ...] = ("harmful", "blind", "watching", "clear")


@dataclass(frozen=True)
class Finding:
    """What the monitor makes of an update. `blind` means that it has too few known outcomes to tell."""

    state: State
    detail: str
    evidence: dict[str, object] = field(default_factory=dict)


class Watch(Record):
    """One composition that an update changed. It lasts until that composition changes again.

    Attributes:
        generation: The update's.
        before: The generations in which the composition ran as it did just before the update.
        tests: How many compositions the update changed, which share alpha.
        finding: None until the outcomes have been read. `clear` is final.
        terms: The settings that it was found under.
        is_full: It has read all the new outcomes that it ever will.
    """

    composition: str
    generation: int
    before: list[int]
    tests: int
    finding: Finding | None = None
    terms: tuple[float, ...] = ()
    is_full: bool = False

    @property
    def is_clear(self) -> bool:
        return self.finding is not None and self.finding.state == "clear"


def keep_episode(ledger: Ledger, episode: EpisodeRecord, counted: bool = True) -> None:
    """Stores an episode as `Ledger.add_episode` does, and now and then drops old ones that no watch can read again."""
    count = ledger.add_episode(episode, counted)
    watched = stored_watch(ledger, episode.composition)
    if watched and not watched.is_clear and not (watched.is_full and episode.generation >= watched.generation):
        _store(ledger, watched.model_copy(update={"finding": None}))
    if count > KEPT_EPISODES and count % _PRUNE_EVERY == 0:
        in_use = [each.before[0] for each in _stored(ledger).values() if not each.is_clear]
        ledger.prune_episodes(KEPT_EPISODES, min([ledger.head().generation - 1 - _HISTORY, *in_use]), WINDOW)


def watch(ledger: Ledger, objects: ObjectStore, settings: Settings) -> Finding:
    """The most urgent finding among all the updates that are watched."""
    return most_urgent(current_watches(ledger, objects, settings) if settings.monitor else [], settings)


def most_urgent(watches: list[Watch], settings: Settings) -> Finding:
    if not settings.monitor:
        return Finding("off", "the monitor is switched off")
    idle = Finding("idle", "no deployed composition runs an update that could be compared with the release before it")
    findings = (each.finding for each in watches if each.finding)
    return min(findings, key=lambda finding: _MOST_URGENT_FIRST.index(finding.state), default=idle)


def current_watches(ledger: Ledger, objects: ObjectStore, settings: Settings) -> list[Watch]:
    """The stored watches, brought up to the newest release and the latest episodes. It stores nothing."""
    watched_to, watches = ledger.fact("library", "watched_to"), _stored(ledger)
    for generation in range(max(watched_to + 1, 2), ledger.head().generation + 1):
        watches = _after_release(ledger, objects, ledger.release(generation), watches)
    return [_assessed(ledger, each, settings) if settings.monitor else each for each in watches.values()]


def refresh_watches(ledger: Ledger, objects: ObjectStore, settings: Settings) -> None:
    """Stores `current_watches`, so that a look at them reads no episode."""
    stored, watches = _stored(ledger), current_watches(ledger, objects, settings)
    for name in stored.keys() - {each.composition for each in watches}:
        ledger.set_fact("watches", name, None)
    for each in watches:
        if each != stored.get(each.composition):
            _store(ledger, each)
    if ledger.fact("library", "watched_to") != (head := ledger.head().generation):
        ledger.set_fact("library", "watched_to", head)


def stored_watch(ledger: Ledger, composition: str) -> Watch | None:
    found = ledger.fact("watches", composition)
    return found and Watch.model_validate(found)


def _stored(ledger: Ledger) -> dict[str, Watch]:
    return {name: Watch.model_validate(found) for name, found in ledger.facts("watches").items()}


def _store(ledger: Ledger, watched: Watch) -> None:
    ledger.set_fact("watches", watched.composition, watched.model_dump(mode="json"))


def _after_release(
    ledger: Ledger, objects: ObjectStore, release: Release, watches: dict[str, Watch]
) -> dict[str, Watch]:
    """A release ends the watches of the compositions that it changes, and an update starts new ones."""
    before = ledger.release(release.generation - 1)
    skills = {name: _skills(objects, release, name) for name in release.compositions}
    changed = [name for name in skills if not _alike(name, skills[name], release, before)]
    kept = {name: each for name, each in watches.items() if name in skills and name not in changed}
    if release.origin == "update" and changed:
        # A rollback or an adoption starts a generation in which a composition runs as it did before.
        earlier = [ledger.release(n) for n in range(max(before.generation - _HISTORY, 1), release.generation)]
        for name in changed:
            used = _skills(objects, before, name)
            same = [each.generation for each in earlier if _alike(name, used, before, each)]
            kept[name] = Watch(composition=name, generation=release.generation, before=same, tests=len(changed))
    return kept


def _assessed(ledger: Ledger, watched: Watch, settings: Settings) -> Watch:
    name, terms = watched.composition, (settings.tau, settings.alpha, settings.monitor_baseline)
    if watched.is_clear or (watched.finding and watched.terms == terms):
        return watched
    old = ledger.outcomes(name, watched.before, WINDOW, newest=True)
    new = ledger.outcomes_since(name, watched.generation, WINDOW)
    finding = assess(name, old, new, settings, watched.tests)
    return watched.model_copy(update={"finding": finding, "terms": terms, "is_full": len(new) == WINDOW})


def assess(name: str, old: list[Outcome], new: list[Outcome], settings: Settings, tests: int = 1) -> Finding:
    """Pairs the first new outcome with the last old one, and so on outward. `tests` share alpha."""
    import numpy as np

    from skill_marshal_core.stats.sequential import paired_test

    known_old, known_new = ([o == "success" for o in side if o in ("success", "failure")] for side in (old, new))
    pairs = min(len(known_old), len(known_new))
    test = paired_test(settings.tau / 100, settings.alpha / tests, settings.alpha / tests)
    differences = np.array(known_new[:pairs], np.int64) - np.array(known_old[:pairs], np.int64)
    verdict, used = test.read(differences)
    was, now = sum(known_old[:used]), sum(known_new[:used])
    tally = f"on the robot {name} succeeded in {now} of {used} episodes, against {was} before the update"
    if verdict == "reject":
        evidence = {
            "composition": name,
            "pairs": used,
            "old": was,
            "new": now,
            "interval": test.interval(differences[:used]),
        }
        return Finding("harmful", tally, evidence)
    if verdict == "accept":
        return Finding("clear", tally)
    if len(known_old) < settings.monitor_baseline:
        need = f"and needs {settings.monitor_baseline}"
        return Finding("blind", f"it has {len(known_old)} known outcomes of {name} from before the update, {need}")
    if len(new) >= _ENOUGH_TO_TELL and 2 * len(known_new) < len(new):
        return Finding("blind", f"only {len(known_new)} of {len(new)} episodes of {name} ended with a known outcome")
    if pairs == len(known_old):
        return Finding("blind", f"{tally}, and no old outcomes are left to pair with")
    return Finding("watching", tally)


def _alike(name: str, skills: list[str], one: Release, other: Release) -> bool:
    if one.compositions[name] != other.compositions.get(name):
        return False
    return all(skill in other.ecms and one.ecms[skill].id == other.ecms[skill].id for skill in skills)


def _skills(objects: ObjectStore, release: Release, name: str) -> list[str]:
    """The skills of a composition; all of them if its file is lost, which must not stop a rollback."""
    try:
        return objects.composition(release.compositions[name]).skills
    except MarshalError:
        return list(release.ecms)
