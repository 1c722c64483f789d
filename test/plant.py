"""A real library and the governor's desk, with robots that are only reports. Their episodes are what a test says."""

import itertools

from skill_marshal_core.api.status import read_status
from skill_marshal_core.composition.spec import build_composition
from skill_marshal_core.evaluation.evidence import Judgement
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.check_in import Report, RobotState, TurnRequest
from skill_marshal_core.fleet.desk import FleetDesk
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.governance.changes import Adopt, FirstVersion
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.plan import plan_in_force
from skill_marshal_core.library.records import EpisodeRecord, new_id
from small import constant

USES = {"job": ("own", "shared"), "side": ("shared",), "apart": ("other",)}
GOOD, BAD, SAME = (
    {True: "success", False: "failure"},
    {True: "failure", False: "success"},
    dict.fromkeys((0, 1), "success"),
)
"""An episode's outcome, by whether the candidate ran it."""


def composition(name, steps=2):
    phases = [{"name": skill, "skill": skill, "max_steps": steps} for skill in USES[name]]
    return build_composition({"name": name, "task": "peg_in_hole", "phases": phases}, name)


class Plant:
    def __init__(self, folder, **settings):
        self.library, self.published, self._versions = Library(folder, writable=True), [], itertools.count(1)
        self.ledger = self.library.ledger
        self.restart(**settings)
        skills = [FirstVersion(skill=each, content=constant(0), label="0") for each in ("own", "shared", "other")]
        self.execute(Adopt(skills=skills, compositions=tuple(map(composition, USES)), actor="founder"))

    def restart(self, **settings):
        self.writer = MonitoredWriter(self.library, Settings(**{"rollout": "trial", **settings}), self._hear)
        self.desk, self.execute = FleetDesk(self.writer), self.writer.execute
        self.writer.record_settings("governor")

    def _hear(self, decision):
        self.published.append((decision, self.plan))

    @property
    def plan(self):
        return plan_in_force(self.ledger)

    @property
    def status(self):
        return read_status(self.library, self.writer.settings, heard=self.desk.roster.heard())

    def state(self, proposal):
        return self.ledger.proposal(proposal).state

    def kinds(self, proposal):
        return [(each.kind, each.verdict) for each in self.ledger.decisions(proposal_id=proposal)]

    def accept(self, skill="own", version=None, own=None, edit=None):
        """Has a new version accepted in simulation, and returns its proposal's id."""
        version = version or next(self._versions)
        candidates = [] if edit else [Candidate(skill, content=constant(version / 100), label=str(version))]
        case = self.writer.open_case(self.writer.propose(Offer(candidates, edit), own).id)
        return self.writer.conclude(case, Judgement(verdict="accept", reason="said so")).proposal_id

    def report(self, robot="a", session="first", generation=None, load_error="", **fields):
        state = RobotState(generation=generation or self.ledger.live().generation, load_error=load_error)
        return self.desk.answer(Report(robot=robot, session=session, number=1, state=state, **fields))

    def ask(self, trial, robot="a", composition="job", key=None, **fields):
        """The permit for a robot's next episode, or None."""
        where = {"composition": composition, "generation": self.ledger.live().generation}
        return self.report(robot, request=TurnRequest(key=key or new_id(), trial=trial, **where), **fields).permit

    def end(self, trial, permit, outcome, robot="a", composition="job", **fields):
        live = self.ledger.live()
        where = {"generation": live.generation, "release_id": live.decision_id, "composition": composition}
        episode = EpisodeRecord(
            id=permit.episode if permit else new_id(), trial=trial, outcome=outcome, **where, **fields
        )
        assert self.report(robot, episode=episode).settled == episode.id

    def work(self, trial, outcomes, episodes=1000, robot="a", composition="job"):
        """Runs a robot's turns until it gets no more, and returns their permits."""
        permits = []
        while len(permits) < episodes and (permit := self.ask(trial, robot, composition)):
            self.end(trial, permit, outcomes[permit.is_candidate], robot, composition)
            permits.append(permit)
        return permits

    def turn_of(self, trial, is_candidate, robot="a"):
        """The permit of the next turn on that release. One on the other ends well."""
        while (permit := self.ask(trial, robot)).is_candidate != is_candidate:
            self.end(trial, permit, "success", robot)
        return permit
