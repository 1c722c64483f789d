"""Random histories of a real library, with crashes, restarts and failed writes, against a model of the rules."""

import contextlib
import copy
import functools
import itertools
import shutil
import tempfile
from collections import Counter
from pathlib import Path

import pytest
import safetensors.numpy
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from faults import release
from rules_model import IN_QUEUE, IN_TRIAL, SKILLS, WAITING, Model, Refused
from skill_marshal_core.composition.spec import build_composition
from skill_marshal_core.ecm.format import encode_ecm, parse_ecm
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.evidence import Judgement
from skill_marshal_core.evaluation.rates import Rate
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.check_in import TurnRequest
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.fleet.roster import Heard
from skill_marshal_core.governance import changes, intake, revision, rollback, trials, validity
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.inspection import inspect
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.plan import plan_in_force
from skill_marshal_core.library.records import EpisodeRecord, new_id
from skill_marshal_core.library.storage import StorageError

TASK = release.composition().task
SIDE = build_composition({"name": "side", "task": "pick", "phases": [{"name": "only", "skill": SKILLS[2]}]}, "side")
CHANGES = st.dictionaries(st.sampled_from(SKILLS), st.integers(0, 2), min_size=1, max_size=2)
VERDICTS = st.sampled_from(["accept", "accept", "accept", "reject", "inconclusive"])
CHOICES = {"approval": ["never", "always"], "tau": [5, 9], "rollout": ["immediate", "trial"], "trial_pairs": [20]}
SETTINGS = st.fixed_dictionaries({name: st.sampled_from(values) for name, values in CHOICES.items()})
ENDINGS = {"better": ("failure", "success"), "worse": ("success", "failure"), "same": ("success", "success")}
"""The incumbent's outcome and the candidate's, in every pair."""
OWN = st.sampled_from([{}, {"approval": "never"}, {"approval": "always"}, {"tau": 9}])
AGES = st.integers(1, 3)
FAST_DISK = "/dev/shm" if Path("/dev/shm").is_dir() else None


class Crash(BaseException):
    """The governor dies after it has stored a decision, and before it has published it."""


@functools.cache
def file_of(skill, version, label):
    """Label `a` is the file as it is. Any other is offered only where it must count as that one."""
    content = release.ecm(skill, version)
    if label == "a":
        return content
    return encode_ecm(parse_ecm(content).contract.model_copy(update={"label": label}), safetensors.numpy.load(content))


def task_of(version):
    return TASK.changed(horizon=TASK.horizon + version)


class Histories(RuleBasedStateMachine):
    @initialize(
        terms=SETTINGS,
        updates=st.lists(CHANGES, min_size=2, max_size=4),
        waiting=st.lists(CHANGES, min_size=1, max_size=2),
        tried=st.lists(CHANGES, max_size=2),
    )
    def start(self, terms, updates, waiting, tried):
        """Starts with a past, and with accepts that await approval or a trial, since most rules are about those."""
        self.folder, self.model = Path(tempfile.mkdtemp(dir=FAST_DISK)), Model(terms)
        self.case, self.heard, self.failing, self.crashing = None, set(), None, False
        self._open()
        self.writer.execute(release.adoption(SKILLS, release.composition(), SIDE))
        self.writer.store_robots({"pinned": Heard(generation=1, last_heard=0)})
        for rollout, proposals in (("immediate", updates), ("trial", tried), (terms["rollout"], ())):
            self.restart(terms | {"rollout": rollout})
            for each in proposals:
                self.propose(each, "a", {"approval": "never"}, False, "accept")
        for each in waiting:
            self.propose(each, "a", {"approval": "always"}, False, "accept")

    def teardown(self):
        if hasattr(self, "folder"):
            self.library.close()
            shutil.rmtree(self.folder)

    def _open(self):
        self.library, self.case = Library(self.folder, writable=True), None
        self.ledger = self.library.ledger
        self.writer = MonitoredWriter(self.library, Settings(**self.model.settings), self._hear)
        self.writer.settle()

    def _hear(self, decision):
        if self.crashing:
            raise Crash
        assert self.ledger.query("SELECT 1 FROM decisions WHERE id = ?", decision.id), "published before it was stored"
        assert not decision.activated or self.ledger.live().generation < decision.generation, "live before published"
        offered = [each.id for each in plan_in_force(self.ledger).trials]
        assert decision.kind != "trial_start" or decision.proposal_id not in offered, "on trial before published"
        self.heard.add(decision.id)

    def _both(self, in_model, write):
        """Does a step in the model and in the library. False if both refuse it, which must then change nothing."""
        model, before = copy.deepcopy(self.model), self._dump()
        try:
            in_model(model)
        except Refused as refused:
            code = None
            try:
                write()
            except MarshalError as error:
                code = error.code.name
            assert (code, self._dump()) == (refused.args[0], before)
            return False
        model.settle()
        self.model = model
        self._surviving(lambda: self._with_failure(write, before))
        self._surviving(lambda: self.writer.follow_trials())
        return True

    def _surviving(self, write):
        try:
            write()
        except Crash:
            self.crashing = False
            self.library.close()
            self._open()
        except MarshalError as error:
            raise AssertionError(f"refused against the rules: {error}") from error
        self.writer.settle()

    def _with_failure(self, write, before):
        """If a statement was chosen to fail, the write either is refused and leaves no trace, or is kept whole."""
        failing, self.failing, query, numbers = self.failing, None, self.ledger.query, itertools.count()

        def failing_query(sql, *values):
            if not sql.startswith("SELECT") and next(numbers) == failing:
                raise StorageError("the disk is full")
            return query(sql, *values)

        self.ledger.query = failing_query
        try:
            with contextlib.suppress(StorageError):
                return write()
        finally:
            del self.ledger.query
        assert self._dump() == before
        return write()

    def _dump(self):
        tables = {"releases": "body", "decisions": "body", "proposals": "*", "facts": "*"}
        return [self.ledger.query(f"SELECT {columns} FROM {table}") for table, columns in tables.items()]

    def _command(self, in_model, command):
        self._both(in_model, lambda: self.writer.execute(command))

    def _recent(self, age):
        return list(self.model.proposals)[-age:][0]

    @rule(statement=st.integers(0, 20), crash=st.booleans())
    def fail_the_next_write(self, statement, crash):
        self.failing, self.crashing = None if crash else statement, crash

    @rule(terms=SETTINGS)
    def restart(self, terms):
        self.library.close()
        self.model.settings = terms
        self._open()
        self._both(lambda _: None, lambda: self.writer.record_settings("governor"))

    @rule(
        changed=CHANGES,
        label=st.sampled_from("ab"),
        own=OWN,
        dry_run=st.sampled_from([False] * 5 + [True]),
        verdict=VERDICTS | st.none(),
    )
    def propose(self, changed, label, own, dry_run, verdict):
        key, known = new_id(), self.model.quarantine | self.model.live.versions.items()
        labels = {skill: label if (skill, n) in known and not dry_run else "a" for skill, n in changed.items()}
        offer = Offer(
            [Candidate(s, content=file_of(s, n, labels[s]), label=str(n)) for s, n in changed.items()], dry_run=dry_run
        )
        self._both(lambda m: m.propose(key, changed, own, dry_run), lambda: self.writer.propose(offer, own, key))
        if self.model.queue:
            self.work(verdict)

    @precondition(lambda self: self.model.queue)
    @rule(verdict=VERDICTS | st.none())
    def work(self, verdict):
        """Does what the governor's queue does. With no verdict, the probe is left running."""
        key = self.model.queue[0]
        is_open = self.case and self.case.proposal.id == key and self.model.proposals[key].state == "probing"
        if not (
            is_open or self._both(lambda m: m.open_case(key), lambda: setattr(self, "case", self.writer.open_case(key)))
        ):
            return self.cancel()
        if verdict and (case := self.case):
            judgement = Judgement(verdict=verdict, reason="drawn")
            self._both(lambda m: m.conclude(key, verdict), lambda: self.writer.conclude(case, judgement))
        return None

    @precondition(lambda self: self.model.queue)
    @rule()
    def cancel(self):
        key = self.model.queue[0]
        self._both(lambda m: m.abandon(key), lambda: self.writer.abandon(key, MarshalError(Code.CANCELLED, "stop")))

    @precondition(lambda self: self.model.proposals)
    @rule(age=AGES, approve=st.sampled_from([True, True, False]), force=st.booleans())
    def review(self, age, approve, force):
        key = self._recent(age)
        self._command(
            lambda m: m.review(key, approve, force),
            changes.Review(proposal_id=key, approve=approve, force=force, actor="lead", reason="drawn"),
        )

    @precondition(lambda self: self.model.proposals)
    @rule(age=AGES, extend=st.booleans())
    def withdraw_or_extend(self, age, extend):
        key = self._recent(age)
        if extend:
            self._command(lambda m: m.extend(key), changes.Extend(proposal_id=key, pairs=1))
        else:
            self._command(lambda m: m.withdraw(key), changes.Withdraw(proposal_id=key))

    @precondition(lambda self: self.model.in_state("on_trial") and not self.model.paused)
    @rule(ending=st.sampled_from([*ENDINGS, "hold"]))
    def run_a_trial(self, ending):
        key, proposal = next(iter(self.model.in_state("on_trial").items()))
        if ending not in proposal.endings:
            self.failing = None  # A robot sends a refused episode again, as test/fleet shows.
            self._both(lambda m: m.end_trial(key, ending), lambda: self._take_turns(key, proposal.tried_on, ending))

    def _take_turns(self, key, compositions, ending):
        live = self.ledger.live()
        for name in sorted(compositions):
            where = {"trial": key, "composition": name, "generation": live.generation}
            while turn := self.writer.give_turn("robot", "session", TurnRequest(key=new_id(), **where)):
                holds = ending == "hold" and turn.is_candidate
                outcome = "aborted" if holds else ENDINGS.get(ending, ENDINGS["same"])[turn.is_candidate]
                fields = {"release_id": live.decision_id, "outcome": outcome, "safety_hold": holds}
                self.writer.add_episode(EpisodeRecord(id=turn.episode, **where, **fields))

    @precondition(lambda self: self.model.in_state(*IN_TRIAL))
    @rule()
    def extend_a_trial(self):
        key = next(iter(self.model.in_state(*IN_TRIAL)))
        self._command(lambda m: m.extend_trial(key), changes.ExtendTrial(proposal_id=key))

    @rule(generation=st.integers(0, 5))
    def pin_or_unpin(self, generation):
        command = changes.Pin(robot="pinned", generation=generation, pinned=bool(generation))
        self._command(lambda m: m.set_pin(generation), command)

    @rule()
    def pause_or_resume(self):
        paused = not self.model.paused
        self._command(lambda m: m.pause(paused), changes.Pause(paused=paused))

    @rule(age=st.integers(0, 3))
    def anchor(self, age):
        generation = len(self.model.releases) - age
        self._command(lambda m: m.anchor(generation), changes.Anchor(generation=generation))

    @rule(generation=st.sampled_from([0, 0, 1, 2, 3, 4]))
    def roll_back(self, generation):
        self._command(lambda m: m.roll_back(generation), changes.Rollback(generation=generation))

    @rule(skill=st.sampled_from(SKILLS), force=st.booleans())
    def roll_back_skill(self, skill, force):
        self._command(lambda m: m.roll_back_skill(skill, force), changes.Rollback(skill=skill, force=force))

    @precondition(lambda self: self.model.quarantine)
    @rule(pardon=st.booleans(), label=st.sampled_from("ab"))
    def pardon_or_offer_again(self, pardon, label):
        skill, version = pair = min(self.model.quarantine)
        if pardon:
            (object_id,) = [
                k for k, what in self.ledger.facts("quarantine").items() if what == f"'{version}' of {skill}"
            ]
            self._command(lambda m: m.quarantine.remove(pair), changes.Pardon(object_id=object_id))
        else:
            self.propose({skill: version}, label, {}, False, "accept")

    @rule(revise=st.sampled_from([False, False, True]))
    def change_what_is_deployed(self, revise):
        live = self.model.live
        if revise:
            version = len(self.model.releases)
            command = changes.Revise(task=task_of(version))
            pairs = revision._plan(self.library, command.model_copy(update={"dry_run": True})).lineups.values()
            rates = {each.key: Rate() for pair in pairs for each in pair}
            self._command(lambda m: m.revise(version), command.model_copy(update={"rates": rates}))
        elif "side" in live.compositions:
            self._command(Model.retire_or_adopt_side, changes.Retire(name="side"))
        else:
            side = SIDE.model_copy(update={"task": task_of(live.task)})
            self._command(Model.retire_or_adopt_side, changes.Adopt(compositions=(side,)))

    @invariant()
    def the_library_is_the_models(self):
        live, model, facts = self.ledger.live(), self.model, self.ledger.facts
        assert (live.generation, live.previous) == (len(model.releases), model.live.previous)
        assert {skill: int(ecm.label) for skill, ecm in live.ecms.items()} == model.live.versions
        assert (live.compositions.keys(), live.tasks) == (
            model.live.compositions,
            {"pick": task_of(model.live.task).id},
        )
        assert {key: self.ledger.proposal(key).state for key in model.proposals} == {
            key: each.state for key, each in model.proposals.items()
        }
        assert (facts("attempts"), facts("trials")) == (model.attempts, model.trials)
        plan = plan_in_force(self.ledger)
        assert {each.id: set(each.compositions) for each in plan.trials} == {
            key: each.tried_on for key, each in model.in_state("on_trial").items()
        }
        assert [each.generation for each in plan.pins.values()] == [model.pin] * bool(model.pin)
        assert set(plan.quarantine) == set(facts("quarantine"))
        assert facts("anchors") == {subject: stack for subject, stack in model.anchors.items() if stack}
        assert set(facts("quarantine").values()) == {f"'{version}' of {skill}" for skill, version in model.quarantine}

    @invariant()
    def the_history_is_whole(self):
        decisions = self.ledger.decisions()
        assert self.heard == {each.id for each in decisions}
        verdicts = Counter(each.proposal_id for each in decisions if each.kind in ("verdict", "dry_run"))
        assert verdicts == {
            key: 1 for key, each in self.model.proposals.items() if each.extended or each.state not in IN_QUEUE
        }
        last = {each.proposal_id: each for each in decisions}
        for key, proposal in self.model.proposals.items():
            if proposal.state not in (*IN_QUEUE, *WAITING):
                ends = last[key].kind in ("lapse", "withdrawal", "dry_run") or last[key].verdict in (
                    "reject",
                    "cancelled",
                )
                assert last[key].activated if proposal.state == "activated" else ends

    @precondition(lambda self: len(self.model.releases) > 4)
    @rule()
    def verify(self):
        assert inspect(self.library).faults == []


def explore(examples, number=1):
    how = settings(
        max_examples=examples,
        stateful_step_count=30,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(seed(number)(type("Histories", (Histories,), {})), settings=how)


def test_random_histories_keep_the_rules():
    explore(25)


def test_many_more_random_histories_keep_the_rules():
    explore(250, 2)


def a_new_label_is_a_new_ecm(patch):
    read = intake.read_summary
    patch.setattr(intake, "read_summary", lambda *a: (found := read(*a)).model_copy(update={"fingerprint": found.id}))


def a_new_anchor_is_not_looked_at(patch):
    patch.setattr(validity, "current_anchors", lambda _: {})


def any_release_lapses_an_approval(patch):
    real = validity._why_other_comparisons
    patch.setattr(
        validity,
        "_why_other_comparisons",
        lambda library, proposal: (
            "moved" if library.ledger.head().generation != proposal.generation else real(library, proposal)
        ),
    )


def stricter_settings_are_not_looked_at(patch):
    patch.setitem(validity._IS_STRICTER, "tau", lambda *_: False)


def two_trials_share_a_composition(patch):
    patch.setattr(trials, "rival", lambda *_: None)


def a_trial_outlasts_a_rollback(patch):
    patch.setattr(rollback, "lapse", lambda *_: None)


@pytest.mark.parametrize(
    "fault",
    [
        a_new_label_is_a_new_ecm,
        a_new_anchor_is_not_looked_at,
        any_release_lapses_an_approval,
        stricter_settings_are_not_looked_at,
        two_trials_share_a_composition,
        a_trial_outlasts_a_rollback,
    ],
)
def test_they_catch_a_fault_that_is_put_back(fault, monkeypatch):
    fault(monkeypatch)
    with pytest.raises(AssertionError):
        explore(400)
