"""Random histories of a real library, with restarts and failed writes, against a model of what may be live."""

import contextlib
import itertools
import shutil
import tempfile
from collections import Counter
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from faults import release
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.evidence import Judgement
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.governance.changes import Pardon, Pause, Review, Rollback
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.storage import StorageError
from skill_marshal_core.schema import digest
from support import refusal

FIRST = release.adoption(release.SKILLS, release.composition())
CHANGES = st.dictionaries(st.sampled_from(release.SKILLS), st.integers(0, 3), min_size=1)
VERDICTS = st.sampled_from(["accept", "accept", "accept", "reject", "inconclusive"])


class Histories(RuleBasedStateMachine):
    """The model holds a release as the version of each skill, and a proposal as the versions that it changes."""

    @initialize(approval=st.sampled_from(["never", "always"]))
    def start(self, approval):
        self.folder, self.settings = Path(tempfile.mkdtemp()), Settings(approval=approval)
        self.releases, self.previous = [dict.fromkeys(release.SKILLS, 0)], [0]
        self.changes, self.queue, self.judged, self.to_review, self.held = {}, [], set(), [], []
        self.quarantine, self.paused, self.case, self.heard, self.failing = set(), False, None, [], None
        self._open()
        self.writer.execute(FIRST)

    def teardown(self):
        if hasattr(self, "folder"):
            self.library.close()
            shutil.rmtree(self.folder)

    def _open(self):
        self.library = Library(self.folder, writable=True)
        self.ledger, self.writer = self.library.ledger, MonitoredWriter(self.library, self.settings, self._hear)

    def _hear(self, decision):
        assert decision in self.ledger.decisions(), "published before it was stored"
        assert not decision.activated or self.ledger.live().generation < decision.generation, "live before published"
        self.heard.append(decision.id)

    def _do(self, write, *arguments):
        """If a statement was chosen to fail, the write either is refused and leaves no trace, or is kept whole."""
        failing, self.failing, query, numbers = self.failing, None, self.ledger.query, itertools.count()

        def failing_query(sql, *values):
            if not sql.startswith("SELECT") and next(numbers) == failing:
                raise StorageError("the disk is full")
            return query(sql, *values)

        before, self.ledger.query = self._dump(), failing_query
        try:
            with contextlib.suppress(StorageError):
                return write(*arguments)
        finally:
            del self.ledger.query
        assert self._dump() == before
        return write(*arguments)

    def _dump(self):
        tables = {"releases": "body", "decisions": "body", "proposals": "*", "facts": "*"}
        return [self.ledger.query(f"SELECT {columns} FROM {table}") for table, columns in tables.items()]

    def _add_release(self, versions, previous):
        self.releases.append(versions)
        self.previous.append(previous)
        self.to_review, self.held = [], []

    def _activate(self, proposal):
        if self.paused:
            self.held = sorted([*self.held, proposal], key=list(self.changes).index)
        else:
            self._add_release({**self.releases[-1], **self.changes[proposal]}, len(self.releases))

    def _close(self):
        self.judged.add(proposal := self.queue.pop(0))
        self.case = None
        return proposal

    @rule(statement=st.integers(0, 12))
    def fail_a_statement_of_the_next_write(self, statement):
        self.failing = statement

    @rule()
    def restart(self):
        self.library.close()
        self._open()
        self.writer.settle()
        assert self.ledger.live() == self.ledger.head()
        assert set(self.heard) == {decision.id for decision in self.ledger.decisions()}
        self.case = None

    @rule(changes=CHANGES, verdict=st.none() | VERDICTS)
    def propose(self, changes, verdict):
        offer = Offer([Candidate(skill, content=release.ecm(skill, n), label=str(n)) for skill, n in changes.items()])
        if changes.items() & self.quarantine:
            refusal(Code.QUARANTINED, self.writer.propose, offer)
            return
        self.queue.append(self._do(self.writer.propose, offer).id)
        self.changes[self.queue[-1]] = changes
        self.open_case()
        if verdict and self.case:
            self.conclude(verdict)

    @precondition(lambda self: self.queue)
    @rule()
    def open_case(self):
        if self.changes[self.queue[0]].items() & self.quarantine:
            refusal(Code.QUARANTINED, self.writer.open_case, self.queue[0])
            self.cancel()
        elif self.case is None:
            self.case = self._do(self.writer.open_case, self.queue[0])

    @precondition(lambda self: self.case)
    @rule(verdict=VERDICTS)
    def conclude(self, verdict):
        decision = self._do(self.writer.conclude, self.case, Judgement(verdict=verdict, reason="drawn"))
        if self.case.proposal.generation != len(self.releases):
            assert decision is None
            self.case = None
        elif verdict == "accept" and not self.settings.needs_approval:
            self._activate(self._close())
        elif verdict == "reject":
            self._close()
        else:
            self.to_review.append(self._close())

    @precondition(lambda self: self.queue)
    @rule()
    def cancel(self):
        self._do(self.writer.abandon, self._close(), MarshalError(Code.CANCELLED, "cancelled"))

    @precondition(lambda self: self.changes)
    @rule(age=st.integers(1, 3), approve=st.booleans())
    def review(self, age, approve):
        proposal = list(self.changes)[-age:][0]
        command = Review(proposal_id=proposal, approve=approve, actor="lead", reason="drawn")
        if proposal not in self.to_review + self.held:
            refusal(Code.WRONG_STATE if proposal in self.judged else Code.NOT_FOUND, self.writer.execute, command)
            return
        self._do(self.writer.execute, command)
        (self.held if proposal in self.held else self.to_review).remove(proposal)
        if approve:
            self._activate(proposal)

    @rule(paused=st.booleans())
    def pause(self, paused):
        self._do(self.writer.execute, Pause(paused=paused))
        self.paused = paused
        if self.held and not paused:
            self._activate(self.held[0])

    @precondition(lambda self: len(self.releases) > 1)
    @rule(generation=st.integers(0, 4))
    def roll_back(self, generation):
        target, command = generation or self.previous[-1], Rollback(generation=generation)
        if not 1 <= target < len(self.releases):
            code = Code.WRONG_STATE if target == len(self.releases) else Code.UNKNOWN_GENERATION
            refusal(code, self.writer.execute, command)
        elif self.releases[target - 1].items() & self.quarantine:
            refusal(Code.QUARANTINED, self.writer.execute, command)
        else:
            self._do(self.writer.execute, command)
            self.quarantine |= self.releases[-1].items() - self.releases[target - 1].items()
            self._add_release(self.releases[target - 1], self.previous[target - 1])

    @precondition(lambda self: self.quarantine)
    @rule()
    def pardon(self):
        self.quarantine.remove(pardoned := min(self.quarantine))
        self._do(self.writer.execute, Pardon(object_id=digest(release.ecm(*pardoned))))

    @invariant()
    def the_releases_are_the_models(self):
        found = [{skill: int(ecm.label) for skill, ecm in each.ecms.items()} for each in self.ledger.releases()]
        assert found == self.releases
        assert self.ledger.live().decision_id in self.heard

    @invariant()
    def each_proposal_waits_or_has_one_verdict(self):
        verdicts = Counter(each.proposal_id for each in self.ledger.decisions() if each.kind == "verdict")
        assert verdicts == dict.fromkeys(self.judged, 1)
        assert [each.id for each in self.ledger.proposals("probing", "queued")] == self.queue


TestHistories = Histories.TestCase
TestHistories.settings = settings(max_examples=40, stateful_step_count=30)
