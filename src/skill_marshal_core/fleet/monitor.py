"""Watches an update on the robot, by pairing its outcomes with the latest of the release before it.

The old rate is never taken as known: thirty lucky old episodes would then condemn an unchanged robot.
The monitor keeps no state. It reads the ledger again, which an anytime-valid test allows.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, field
from typing import Literal

from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import EpisodeRecord, Outcome, Release
from skill_marshal_core.stats.sequential import compare

WINDOW = 4096
"""The most episodes of either release that are read."""
KEPT_EPISODES = 100_000
"""The latest episodes that the ledger keeps, besides those that the monitor may still read."""
_PRUNE_EVERY = 1000
_ENOUGH_TO_TELL = 10
_HISTORY = 64

State = Literal["harmful", "blind", "watching", "clear", "idle", "off"]
_MOST_URGENT_FIRST: tuple[State, ...] = ("harmful", "blind", "watching", "clear")


@dataclass(frozen=True)
class Finding:
    state: State
    detail: str
    evidence: dict[str, object] = field(default_factory=dict)


def keep_episode(ledger: Ledger, episode: EpisodeRecord) -> None:
    """Stores an episode, and now and then drops old ones that `watch` can never read again."""
    count = ledger.add_episode(episode)
    if count > KEPT_EPISODES and count % _PRUNE_EVERY == 0:
        ledger.prune_episodes(KEPT_EPISODES, ledger.head().generation - 1 - _HISTORY, WINDOW)


def watch(ledger: Ledger, objects: ObjectStore, settings: Settings) -> Finding:
    """The most urgent finding among the compositions that the latest update changed."""
    if not settings.monitor:
        return Finding("off", "the monitor is switched off")
    release = ledger.head()
    if release.origin != "update":
        return Finding("idle", "the release is not an update, so there is nothing to compare it with")
    before = ledger.release(release.previous)
    changed = [name for name in release.compositions if not _alike(objects, name, release, before)]
    if not changed:
        return Finding("idle", "the update changed no deployed composition")
    findings = []
    for name in changed:
        # A rollback or an adoption starts a generation in which this composition runs as it did before.
        earlier = range(max(before.generation - _HISTORY, 1), before.generation + 1)
        same = [number for number in earlier if _alike(objects, name, before, ledger.release(number))]
        old = ledger.outcomes(name, same, WINDOW, newest=True)
        new = ledger.outcomes(name, [release.generation], WINDOW, newest=False)
        findings.append(assess(name, old, new, settings, len(changed)))
    return min(findings, key=lambda finding: _MOST_URGENT_FIRST.index(finding.state))


def assess(name: str, old: list[Outcome], new: list[Outcome], settings: Settings, tests: int = 1) -> Finding:
    """Pairs the first new outcome with the last old one, and so on outward. `tests` share alpha."""
    known_old, known_new = ([o == "success" for o in side if o in ("success", "failure")] for side in (old, new))
    pairs = min(len(known_old), len(known_new))
    result = compare(known_old[:pairs], known_new[:pairs], settings.tau / 100, settings.alpha / tests)
    used = result.pairs_used
    was, now = sum(known_old[:used]), sum(known_new[:used])
    tally = f"on the robot {name} succeeded in {now} of {used} episodes, against {was} before the update"
    if result.verdict == "reject":
        evidence = {"composition": name, "pairs": used, "old": was, "new": now, "interval": result.interval}
        return Finding("harmful", tally, evidence)
    if result.verdict == "accept":
        return Finding("clear", tally)
    if len(known_old) < settings.monitor_baseline:
        need = f"and needs {settings.monitor_baseline}"
        return Finding("blind", f"it has {len(known_old)} known outcomes of {name} from before the update, {need}")
    if len(new) >= _ENOUGH_TO_TELL and 2 * len(known_new) < len(new):
        return Finding("blind", f"only {len(known_new)} of {len(new)} episodes of {name} ended with a known outcome")
    if pairs == len(known_old):
        return Finding("blind", f"{tally}, and no old outcomes are left to pair with")
    return Finding("watching", tally)


def _alike(objects: ObjectStore, name: str, one: Release, other: Release) -> bool:
    if one.compositions[name] != other.compositions.get(name):
        return False
    return all(one.ecms[skill].id == other.ecms[skill].id for skill in _skills(objects, one.compositions[name]))


@functools.lru_cache(maxsize=256)
def _skills(objects: ObjectStore, composition_id: str) -> list[str]:
    return objects.composition(composition_id).skills
