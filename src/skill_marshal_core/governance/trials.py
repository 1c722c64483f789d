"""Starts, suspends and extends the trial of an accepted update on the robots. `fleet` runs it and reads its pairs."""

from __future__ import annotations

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.evaluation.matchups import subjects_using
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.governance import states
from skill_marshal_core.governance.changes import ExtendTrial, SupplyOutcome
from skill_marshal_core.governance.history import about, because, record, sentences
from skill_marshal_core.governance.validity import terms_of
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.pairs import save_turn, untold_turns
from skill_marshal_core.library.records import IN_TRIAL, Decision, Proposal, Trial

_MOST_CHOICES = 10


def due_on(library: Library, settings: Settings, proposal: Proposal) -> list[str]:
    """The compositions on which a proposal has yet to be tried. With none it may go live."""
    if proposal.trial or terms_of(settings, proposal).rollout != "trial":
        return []
    head = library.ledger.head()
    return [name for name in subjects_using(library.objects, head, list(proposal.files())) if name in head.compositions]


def rival(ledger: Ledger, compositions: list[str]) -> Proposal | None:
    """A proposal whose trial has one of `compositions`, and is not over."""
    return next((p for p in ledger.proposals(*IN_TRIAL) if p.trial and {*p.trial.compositions} & {*compositions}), None)


def robots_of(settings: Settings, proposal: Proposal) -> tuple[str, ...] | None:
    """The robots that take part in a proposal's trial, or None for all."""
    terms = terms_of(settings, proposal)
    if terms.robot == "sim" and not terms.trial_robots:
        return None
    return tuple(dict.fromkeys(terms.trial_robots + (proposal.trial.more_robots if proposal.trial else ())))


def start(
    ledger: Ledger, settings: Settings, proposal: Proposal, compositions: list[str], decision: Decision
) -> Decision:
    """Puts a proposal on trial by `decision`, and spends the next share of its subjects' alpha."""
    terms = terms_of(settings, proposal)
    number = 1 + max(ledger.fact("trials", subject) or 0 for subject in proposal.subjects)
    for subject in proposal.subjects:
        ledger.set_fact("trials", subject, number)
    trial = Trial(
        number=number, alpha=terms.alpha, tau=terms.trial_tau, pairs=terms.trial_pairs, compositions=tuple(compositions)
    )
    proposal = proposal.model_copy(update={"trial": trial})
    decision = states.decide(ledger, proposal, "start_trial", decision)
    robots = robots_of(settings, proposal)
    reason = (
        f"its trial starts on {', '.join(robots) if robots else 'every robot'}: up to {trial.pairs:,} pairs of "
        f"{', '.join(compositions)}, with a tolerance of {trial.tau:g} points and alpha {trial.promote_alpha:.3g}"
    )
    evidence = {"terms": trial.model_dump(mode="json"), "robots": robots}
    record(ledger, about(proposal, kind="trial_start", reason=reason, actor=decision.actor, evidence=evidence))
    return decision


def suspend(ledger: Ledger, proposal: Proposal, robot: str, cause: str) -> None:
    """Stops a trial for a person, after a safety hold on the candidate."""
    hint = f"'skill-marshal approve {proposal.id}' resumes it, and 'decline' ends it"
    reason = sentences([f"its trial is suspended by a safety hold of {robot} on the candidate: {cause:.500}", hint])
    states.decide(ledger, proposal, "suspend", about(proposal, kind="trial_suspension", reason=reason, actor="trial"))


def extend(ledger: Ledger, settings: Settings, command: ExtendTrial) -> Decision:
    """Gives a trial more pairs or more robots, and lets it go on. It keeps its pairs, tolerance and alpha."""
    proposal = ledger.find_proposal(command.proposal_id)
    states.refuse_unless(ledger, proposal, IN_TRIAL, "extended on the robots")
    assert proposal.trial
    known = ledger.facts("robots")
    if strangers := [robot for robot in command.robots if robot not in known]:
        raise MarshalError(Code.NOT_FOUND, unknown("robot", f"{strangers[0]:.200}", known))
    pairs = command.pairs or terms_of(settings, proposal).trial_pairs * (proposal.state == "trial_inconclusive")
    if not (pairs or command.robots or proposal.state == "trial_suspended"):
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
