import pytest

from coins import coin
from skill_marshal_core.api.checking import offer_from
from skill_marshal_core.api.lookup import find_program
from skill_marshal_core.composition.spec import load_composition
from skill_marshal_core.errors import Code
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.governance import revision
from skill_marshal_core.governance.changes import Adopt, Anchor, FirstVersion, Pause, Retire, Review, Revise, Rollback
from skill_marshal_core.governance.intake import Offer, read_edit
from skill_marshal_core.library.inspection import inspect
from skill_marshal_core.schema import read_yaml
from support import REACH, linear_ecm, refusal

PEG = load_composition("peg_in_hole")
LONGER = PEG.task.changed(horizon=200)


@pytest.fixture
def revise(monkeypatch):
    """Measures with the desk's coins, where the product starts a worker."""

    def run(here, task, **fields):
        monkeypatch.setattr(revision.Worker, "run", lambda _, job, *more: job(Prober(here.engine, "auto", None)))
        return here.execute(revision.measured(here.library, here.writer.settings, Revise(task=task, **fields)))

    return run


def subjects(decision):
    return [each["subject"] for each in decision.evidence["comparisons"] if each["probe"] == "composition"]


def test_a_retired_composition_no_longer_judges_and_a_rollback_brings_it_back(desk):
    here = desk()
    here.execute(Adopt(compositions=(load_composition("peg_in_hole_paper"),)))
    assert len(subjects(here.decide(coin(0.1)))) == 2
    decision = here.execute(Retire(name="peg_in_hole_paper", actor="lead", reason="obsolete"))
    assert (decision.reason, decision.generation) == ("retired peg_in_hole_paper: obsolete", 3)
    assert subjects(again := here.decide(coin(0.1))) == ["peg_in_hole"] and again.evidence["attempt"] == 2
    assert "restored: peg_in_hole_paper" in here.execute(Rollback()).reason
    assert here.ledger.fact("anchors", "peg_in_hole_paper") == [2] and inspect(here.library).faults == []


def test_a_skill_retires_only_when_unused_and_keeps_its_attempts_and_its_quarantine(desk):
    here = desk()
    here.decide(coin(0.9))
    here.execute(Rollback())
    here.decide(coin(0.1))
    queued = here.writer.propose(Offer([coin(0.8)]))
    assert "used by peg_in_hole" in refusal(Code.WRONG_STATE, here.execute, Retire(name=REACH))
    refusal(Code.NOT_FOUND, here.execute, Retire(name="nothing"))
    for name in ("peg_in_hole", REACH):
        here.execute(Retire(name=name))
    assert [each.kind for each in here.ledger.decisions(proposal_id=queued.id)] == ["verdict", "lapse"]
    refusal(
        Code.QUARANTINED, here.execute, Adopt(skills=(FirstVersion(skill=REACH, content=coin(0.9).content, label="a"),))
    )
    here.execute(Adopt(skills=(FirstVersion(skill=REACH, content=coin(0.7).content, label="b"),)))
    assert here.decide(coin(0.1)).evidence["attempt"] == 2


def test_a_revision_shows_both_rates_and_lapses_only_the_proposals_on_that_task(desk, revise):
    here = desk(approval="always", tau=50)
    here.execute(Adopt(compositions=(load_composition("peg_in_hole_paper"),)))
    on_it, elsewhere = here.decide(coin(0.9)), here.decide(coin(0.9, "stack/reach"))
    running = here.open(coin(0.8))
    assert not revise(here, LONGER, dry_run=True).activated and here.generation == 2
    decision = revise(here, LONGER, actor="lead", reason="a slower arm")
    assert decision.reason.startswith("revised task peg_in_hole: a slower arm; peg_in_hole succeeds in 18 of 30 under")
    assert "peg_in_hole_paper keeps its own variant" in decision.reason
    live = here.ledger.live()
    assert (
        here.library.objects.composition(live.compositions["peg_in_hole"]).task.id
        == live.tasks["peg_in_hole"]
        == LONGER.id
    )
    assert [each.proposal_id for each in here.published if each.kind == "lapse"] == [
        on_it.proposal_id,
        running.proposal.id,
    ]
    assert here.ledger.facts("attempts")[REACH] == 2
    assert here.execute(Review(proposal_id=elsewhere.proposal_id, approve=True, actor="lead")).activated


def test_anchors_keep_their_ecms_and_run_under_the_new_task(desk, revise):
    here = desk(rate=0.9, allowed_selectors=("certified", "naive"))
    here.decide(coin(0.5), selector="naive")
    revise(here, LONGER)
    deciding = here.decide(coin(0.6)).evidence["comparisons"][0]
    assert (deciding["against"], deciding["generation"], deciding["verdict"]) == ("anchor", 1, "reject")
    assert deciding["reference"]["composition"]["task"]["horizon"] == 200


def test_a_revision_lifts_no_quarantine_and_its_rollback_adds_none(desk, revise):
    here, edit = desk(selector="naive"), PEG.model_copy(update={"repeat": 2})
    here.decide(composition=edit)
    here.execute(Rollback())
    quarantine = here.ledger.facts("quarantine")
    revise(here, LONGER)
    refusal(Code.QUARANTINED, here.open, composition=edit.model_copy(update={"task": LONGER}))
    queued = here.writer.propose(Offer(composition=PEG.model_copy(update={"task": LONGER, "repeat": 3})))
    assert "restored: task peg_in_hole" in here.execute(Rollback()).reason
    assert (here.ledger.live().compositions["peg_in_hole"], here.ledger.facts("quarantine")) == (PEG.id, quarantine)
    assert "must keep its task" in refusal(Code.CONTRACT_MISMATCH, here.writer.open_case, queued.id)


def test_an_attempt_that_resumed_without_a_composition_does_not_count_once_that_is_back(desk):
    here = desk()
    here.execute(Adopt(compositions=(load_composition("peg_in_hole_paper"),)))
    proposal = here.open(coin(0.9)).proposal
    here.execute(Retire(name="peg_in_hole_paper"))
    case = here.writer.open_case(proposal.id)
    here.execute(Rollback())
    assert case.proposal.stream == proposal.stream and here.writer.conclude(case, here.judge(case)) is None


def test_an_approval_moves_only_the_anchors_that_its_episodes_were_compared_with(desk):
    here = desk(rate=0.2, approval="always", allowed_selectors=("certified", "naive"))
    here.execute(Review(proposal_id=here.decide(coin(0.9), selector="naive").proposal_id, approve=True, actor="lead"))
    here.execute(Adopt(compositions=(load_composition("peg_in_hole_paper"),)))
    waiting = here.decide(coin(0.88))
    assert waiting.evidence["better"]["peg_in_hole"] == "candidate"
    here.execute(Rollback())
    here.execute(Anchor(generation=2))
    assert here.execute(Review(proposal_id=waiting.proposal_id, approve=True, actor="lead")).activated
    assert here.ledger.fact("anchors", "peg_in_hole")[-1] == 2


def test_the_rollback_of_a_skill_does_not_make_a_retired_composition_the_anchor(desk):
    here = desk(selector="naive")
    here.decide(coin(0.9))
    here.execute(Retire(name="peg_in_hole"))
    here.execute(Adopt(compositions=(PEG.model_copy(update={"repeat": 2}),)))
    assert [here.execute(Rollback(skill=REACH)).generation] == here.ledger.fact("anchors", "peg_in_hole")


def test_the_live_task_mends_its_lost_file(desk, revise):
    here = desk()
    (here.library.objects.folder / PEG.task.id).unlink()
    assert "task peg_in_hole" in refusal(Code.LIBRARY_DAMAGED, here.open, coin(0.9))
    assert "mended" in revise(here, PEG.task).reason and here.decide(coin(0.9)).generation == 2


def without(feature):
    return PEG.task.changed(features={name: size for name, size in PEG.task.features.items() if name != feature})


@pytest.mark.parametrize(
    ("task", "code", "cause"),
    [
        (PEG.task, Code.ALREADY_EXISTS, "nothing changes"),
        (PEG.task.changed(name="peg"), Code.NOT_FOUND, "valid choices"),
        (PEG.task.changed(rate=10), Code.CONTRACT_MISMATCH, "the live ECM of 'peg_in_hole/grasp'"),
        (without("angle"), Code.BAD_CONFIG, "phase 'reach'"),
    ],
    ids=["same", "unknown", "contract", "predicate"],
)
def test_a_task_that_does_not_fit_is_refused(desk, revise, task, code, cause):
    here = desk()
    assert cause in refusal(code, revise, here, task) and here.generation == 1


def test_an_anchor_that_would_not_fit_is_named(desk, revise):
    here = desk(selector="naive")
    reads = linear_ecm([[0] * 7] * 12, [0] * 12, ["robot0_joint_acc"], provenance={})
    here.execute(Adopt(skills=(FirstVersion(skill="spare", content=reads.content, label="v1"),)))
    here.decide(coin(0.9, "spare"))
    assert "the anchor of spare" in refusal(Code.CONTRACT_MISMATCH, revise, here, without("robot0_joint_acc"))


def test_a_pause_refuses_both(desk, revise):
    here = desk()
    here.execute(Pause(paused=True))
    assert "paused" in refusal(Code.WRONG_STATE, here.execute, Retire(name="pick"))
    assert "paused" in refusal(Code.WRONG_STATE, revise, here, LONGER)


def test_an_ecm_that_states_no_options_is_not_put_to_a_task_whose_actions_mean_something_else(desk, revise):
    here, absolute = desk(), PEG.task.changed(controller={"options": {"input_type": "absolute"}})
    assert "input_type absolute" in refusal(Code.CONTRACT_MISMATCH, revise, here, absolute)
    variant = Adopt(compositions=(PEG.model_copy(update={"name": "variant", "task": absolute}),))
    assert "input_type absolute" in refusal(Code.CONTRACT_MISMATCH, here.execute, variant)


def test_a_held_task_with_a_misspelt_option_still_takes_an_edit(desk, tmp_path):
    here, misspelt = desk(), PEG.task.changed(controller={"options": {"uncouple_pos_orn": False}})
    held = PEG.model_copy(update={"name": "held", "task": misspelt})
    here.execute(Adopt(compositions=(held,)))
    edit, path = held.model_copy(update={"repeat": 2}), tmp_path / "edit.yaml"
    path.write_bytes(edit.to_bytes())
    assert read_edit(here.library, read_yaml(path), "edit") == edit
    assert here.writer.propose(offer_from(path, "", [], "")).compositions == {"held": edit.id}
    assert "uncouple_pos_orn" in refusal(Code.BAD_CONFIG, load_composition, str(path))


def test_an_ecm_alone_is_held_to_its_home_on_a_deployed_task_too(desk, tmp_path):
    here, absolute = desk(), PEG.task.changed(name="absolute", controller={"options": {"input_type": "absolute"}})
    content = linear_ecm([[0]] * 12, [0] * 12, ["d"], "absolute").content
    here.execute(Adopt(skills=(FirstVersion(skill="go", content=content, label="first", task=absolute),)))
    (path := tmp_path / "alone.safetensors").write_bytes(content)
    assert find_program("absolute", path, here.library.folder).task == absolute
    path.write_bytes(coin(0.5).content)
    assert "input_type absolute" in refusal(Code.CONTRACT_MISMATCH, find_program, "absolute", path, here.library.folder)
