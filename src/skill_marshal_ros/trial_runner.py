"""The scheduler's part in trials: it holds each candidate ready, and picks the release of each episode."""

from __future__ import annotations

import threading
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from skill_marshal_core.errors import Code, MarshalError, as_marshal_error
from skill_marshal_core.fleet.check_in import TurnRequest
from skill_marshal_core.library.plan import OfferedTrial
from skill_marshal_core.library.records import Release, new_id
from skill_marshal_core.robot.deployment import Deployment
from skill_marshal_ros.fleet_link import FleetLink
from skill_marshal_ros.release_loader import ReleaseLoader
from skill_marshal_ros.robot_link import Blame
from skill_marshal_ros.runtime import LOG

_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 2.0, 60.0


class Choice(NamedTuple):
    """What an episode is to run. In a trial, that has the proposal's id, and the id that the episode is to have."""

    deployment: Deployment
    trial: str = ""
    episode: str = ""


@dataclass(eq=False)
class _Candidate:
    """One trial's release, beside one live release."""

    offer: OfferedTrial
    base: Release
    over: threading.Event = field(default_factory=threading.Event)
    deployment: Deployment | None = None
    error: str = ""

    def checkpoint(self) -> None:
        if self.over.is_set():
            raise MarshalError(Code.CANCELLED, "the trial is over")


class TrialRunner:
    """Runs a candidate only by a permit that the governor has just given, so a robot that is cut off never does."""

    def __init__(self, loader: ReleaseLoader, link: FleetLink) -> None:
        self._loader, self.link = loader, link
        self._candidates: dict[str, _Candidate] = {}
        self._keys: dict[tuple[str, str], str] = defaultdict(new_id)

    @property
    def ready(self) -> tuple[str, ...]:
        """The trials whose candidates are loaded."""
        return tuple(trial for trial, each in self._candidates.items() if each.deployment)

    @property
    def error(self) -> str:
        return "; ".join(each.error for each in self._candidates.values() if each.error)

    def follow(self) -> None:
        """Loads and drops candidates. They stay while the live release loads, which may be one of them."""
        live = self._loader.deployment
        if live is None or live.release != self._loader.wanted:
            return
        offers, before = self._loader.trials, self._candidates
        if [(each.id, live.release) for each in offers] == [(key, each.base) for key, each in before.items()]:
            return
        self._candidates = {offer.id: _Candidate(offer, live.release) for offer in offers}
        self._loader.cache.keep_for_trials([offer.applied_to(live.release) for offer in offers])
        for each in before.values():
            each.over.set()
        for trial, each in self._candidates.items():
            threading.Thread(target=self._load, args=(each, [before.get(trial)]), name="trial", daemon=True).start()

    def close(self) -> None:
        for each in self._candidates.values():
            each.over.set()

    def _load(self, candidate: _Candidate, in_use: list[Any]) -> None:
        """`in_use` keeps the programs of the same trial alive until they are shared."""
        pause = _RETRY_SECONDS
        while not candidate.over.is_set():
            try:
                release = candidate.offer.applied_to(candidate.base)
                candidate.deployment = self._loader.load_beside(release, candidate.base, candidate.checkpoint)
                candidate.error = ""
                LOG.info("the candidate of proposal %s is ready for its trial", candidate.offer.id)
                self._loader.changed()
                return
            except Exception as error:
                text = f"the candidate of proposal {candidate.offer.id} cannot be loaded: {as_marshal_error(error)}"
                if not (candidate.error or candidate.over.is_set()):
                    LOG.error("%s", text)
                candidate.error = text
            candidate.over.wait(pause)
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS)

    def choose(self, composition: str, live: Deployment) -> Choice | None:
        """What the next episode of a composition is to run. None means that the governor's answer is awaited."""
        offered = (self._candidates.get(each.id) for each in self._loader.trials if composition in each.compositions)
        found = next(offered, None)
        if not (found and found.deployment and found.base == live.release and self.link.in_touch):
            return Choice(live)
        trial, generation = found.offer.id, live.release.generation
        request = TurnRequest(
            key=self._keys[trial, composition], trial=trial, composition=composition, generation=generation
        )
        is_over, permit = self.link.ask(request)
        if permit is None:
            return Choice(live) if is_over else None
        return Choice(found.deployment if permit.is_candidate else live, trial, permit.episode)

    def end(self, choice: Choice, composition: str, blame: Blame | None) -> dict[str, Any]:
        """The fields that a trial adds to an episode's record. A turn whose episode never began is kept for the next.

        A robot that will not reset for a candidate's new camera would refuse that turn for ever, so it is a fault.
        """
        live = self._loader.deployment
        if choice.trial and blame == "unstarted" and live and composition in live.programs:
            needs = choice.deployment.programs[composition].images_read
            blame = "unstarted" if set(needs) <= set(live.programs[composition].images_read) else "policy"
        fields: dict[str, Any] = {"safety_hold": blame == "policy"}
        if choice.trial and blame != "unstarted":
            del self._keys[choice.trial, composition]
            fields |= {"trial": choice.trial, "id": choice.episode}
        return fields
