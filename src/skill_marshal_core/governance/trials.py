"""Starts, suspends and extends the trial of an accepted update on the robots. `fleet` runs it and reads its pairs."""

from __future__ import annotations

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.governance import states
from skill_marshal_core.governance.changes import ExtendTrial, SupplyOutcome
from skill_marshal_core.governance.history import about, because, record, sentences
from skill_marshal_core.governance.validity import compositions_affected, lapse
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.pairs import Turn, save_turn, untold_turns
from skill_marshal_core.library.records import IN_TRIAL, WAITING, Decision, Proposal, Trial

_MOST_CHOICES = 10


def due_on(library: Library, settings: Settings, proposal: Proposal) -> list[str]:
    """The compositions on which a proposal has yet to be tried. With none it may go live."""
    return [] if proposal.trial or settings.rollout != "trial" else compositions_affected(library, proposal)


def rival(ledger: Ledger, compositions: list[str]) -> Proposal | None:
    """A proposal whose trial has one of `compositions`, and is not over."""
    return next((p for p in ledger.proposals(*IN_TRIAL) if p.trial and {*p.trial.compositions} & {*compositions}), None)


def robots_of(settings: Settings, trial: Trial) -> tuple[str, ...] | None:
    """The robots that take part in a trial, or None for all. One that began on a list is never opened to all."""
    listed = settings.trial_robots or trial.first_robots
    return None if settings.robot == "sim" and not listed else tuple(dict.fromkeys(listed + trial.more_robots))


def start(
    ledger: Ledger, settings: Settings, proposal: Proposal, compositions: list[str], decision: Decision
) -> Decision:
    """Puts a proposal on trial by `decision`, and spends the next share of its subjects' alpha."""
    number = 1 + max(ledger.fact("trials", subject) or 0 for subject in proposal.subjects)
    for subject in proposal.subjects:
        ledger.set_fact("trials", subject, number)
    trial = Trial(
        number=number,
        alpha=settings.alpha,
        tau=settings.trial_tau,
        pairs=settings.trial_pairs,
        compositions=tuple(compositions),
        first_robots=settings.trial_robots,
    )
    proposal = proposal.model_copy(update={"trial": trial})
    decision = states.decide(ledger, proposal, "start_trial", decision)
    robots = robots_of(settings, trial)
    reason = (
        f"its trial starts on {', '.join(robots) if robots else 'every robot'}: up to {trial.pairs:,} pairs of "
        f"{', '.join(compositions)}, with a tolerance of {trial.tau:g} points and alpha {trial.promote_alpha:.3g}"
    )
    evidence = {"terms": trial.model_dump(mode="json"), "robots": robots}
    record(ledger, about(proposal, kind="trial_start", reason=reason, actor=decision.actor, evidence=evidence))
    return decision


def note_hold(library: Library, turn: Turn, cause: str) -> None:
    """Records a safety hold on the candidate. It suspends an open trial, and lapses one that has yet to go live."""
    ledger, what = library.ledger, f"a safety hold of {turn.robot} on the candidate"
    proposal, evidence = ledger.find_proposal(turn.trial), {"episode": turn.episode}
    if proposal.state in IN_TRIAL:
        hint = f"'skill-marshal approve {proposal.id}' resumes it, and 'decline' ends it"
        reason = sentences([f"its trial is suspended by {what}: {cause:.500}", hint])
        decision = about(proposal, kind="trial_suspension", reason=reason, actor="trial", evidence=evidence)
        states.decide(ledger, proposal, "suspend", decision)
    elif proposal.state in WAITING:
        lapse(library, proposal, f"{what} was reported after its trial: {cause:.500}")
    else:
        hint = "it has been promoted, so consider a rollback" * (proposal.state == "activated")
        reason = sentences([f"{what} was reported after its trial: {cause:.500}", hint])
        record(ledger, about(proposal, kind="safety_hold", reason=reason, actor="trial", evidence=evidence))


def resume(ledger: Ledger, proposal: Proposal, actor: str, why: str) -> Decision:
    """Lets a suspended trial go on."""
    reason = because(f"its trial is resumed by {actor} after the safety hold", why)
    return states.decide(
        ledger, proposal, "extend_trial", about(proposal, kind="trial_extension", reason=reason, actor=actor)
    )


def extend(ledger: Ledger, settings: Settings, command: ExtendTrial) -> Decision:
    """Gives a trial more pairs or more robots, and lets it go on. It keeps its pairs, tolerance and alpha."""
    proposal = ledger.find_proposal(command.proposal_id)
    states.refuse_unless(ledger, proposal, IN_TRIAL, "extended on the robots")
    assert proposal.trial
    if proposal.state == "trial_suspended":
        cause = f"a safety hold has suspended it; 'skill-marshal approve {proposal.id}' resumes it"
        raise MarshalError(Code.WRONG_STATE, f"the trial of proposal {proposal.id} cannot be extended: {cause}")
    known = ledger.facts("robots")
    if strangers := [robot for robot in command.robots if robot not in known]:
        raise MarshalError(Code.NOT_FOUND, unknown("robot", f"{strangers[0]:.200}", known))
    pairs = command.pairs or settings.trial_pairs * (proposal.state == "trial_inconclusive")
    if not (pairs or command.robots):
        raise MarshalError(Code.BAD_PARAMETER, "a running trial is extended by pairs or to robots; give either")
    more = {"pairs": proposal.trial.pairs + pairs, "more_robots": proposal.trial.more_robots + command.robots}
    joining = f", and {', '.join(command.robots)} taking part too" if command.robots else ""
    reason = because(f"its trial goes on, with up to {more['pairs']:,} pairs in all{joining}", command.reason)
    decision = about(proposal, kind="trial_extension", reason=reason, actor=command.actor)
    extended = proposal.model_copy(update={"trial": proposal.trial.model_copy(update=more)})
    return states.decide(ledger, extended, "extend_trial", decision)


def supply_outcome(ledger: Ledger, command: SupplyOutcome) -> Decision:
    """Stores an outcome that the robot could not tell, once. The answer is no part of the history."""
    untold = [turn for proposal in ledger.proposals(*IN_TRIAL) for turn in untold_turns(ledger, proposal.id)]
    found = [turn for turn in untold if command.episode and turn.episode.startswith(command.episode)]
    if len(found) != 1:
        choices = [turn.episode for turn in (found or untold)[-_MOST_CHOICES:]]
        raise MarshalError(
            Code.NOT_FOUND, unknown("episode that awaits an outcome", f"{command.episode:.200}", choices)
        )
    if not command.actor.strip():
        raise MarshalError(Code.BAD_PARAMETER, "an outcome needs an actor: the name of the person who saw it")
    (turn,) = found
    save_turn(ledger, turn._replace(success=command.success, told_by=command.actor))
    reason = f"episode {turn.episode} of {turn.robot} counts as a {'success' if command.success else 'failure'}"
    return Decision(id="", kind="outcome", reason=reason, generation=ledger.head().generation, actor=command.actor)
