"""Numbers a trial's pairs, tosses the coin for each, and notes how their episodes end."""

from __future__ import annotations

import math
import secrets
import time

from skill_marshal_core.fleet.check_in import TurnRequest
from skill_marshal_core.fleet.standings import read_pairs
from skill_marshal_core.governance import trials
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.pairs import Turn, find_turns, save_turn
from skill_marshal_core.library.plan import plan_in_force
from skill_marshal_core.library.records import IN_TRIAL, EpisodeRecord, new_id


def toss() -> bool:
    """Whether the candidate goes first."""
    return bool(secrets.randbits(1))


def give_turn(ledger: Ledger, robot: str, session: str, request: TurnRequest) -> Turn | None:
    """The robot's next episode in a trial: the second of its open pair, or the first of a new one.

    None means that it is to run the live release, outside the trial.
    """
    proposal, name = ledger.proposal(request.trial), request.composition
    is_offered = any(each.id == request.trial for each in plan_in_force(ledger).trials_for(robot))
    if not (is_offered and proposal and proposal.trial and name in proposal.trial.compositions):
        return None
    if proposal.state != "on_trial" or ledger.facts("pause") or request.generation != ledger.head().generation:
        return None
    turns = find_turns(ledger, trial=proposal.id, composition=name)
    own = [turn for turn in turns if turn.robot == robot]
    if repeat := [turn for turn in own if turn.request == request.key]:
        return None if repeat[0].is_reported else repeat[0]
    if len(own) % 2:
        pair, is_candidate = own[-1].pair, not own[-1].is_candidate
    elif (now := read_pairs(name, turns, proposal.trial, math.inf)).verdict or now.pairs >= proposal.trial.pairs:
        return None
    else:
        pair, is_candidate = now.pairs + 1, toss()
    turn = Turn(new_id(), request.key, proposal.id, name, pair, robot, is_candidate, time.time(), session=session)
    save_turn(ledger, turn)
    return turn


def lost_turn(ledger: Ledger, robot: str, session: str, trial: str) -> Turn | None:
    """A turn on the candidate that an earlier start of the robot's scheduler left open, and that suspended nothing yet.

    A robot asks for a turn only once it has reported all that it can, so its scheduler may have died of that one.
    """
    for turn in find_turns(ledger, trial=trial, robot=robot, is_candidate=True, is_reported=False):
        if turn.session != session and ledger.find_proposal(trial).state in IN_TRIAL:
            noted = [each.evidence.get("episode") for each in ledger.decisions(proposal_id=trial)]
            if turn.episode not in noted:
                return turn
    return None


def note_ending(library: Library, episode: EpisodeRecord) -> None:
    """Notes the end of a trial's episode, which is stored and not counted.

    The incumbent's counts as one of the live release's once the robot has told both outcomes of its pair. Any sooner,
    the tally would show an operator which release the other ran.
    """
    ledger = library.ledger
    turns = find_turns(ledger, episode=episode.id)
    if not turns or turns[0].is_reported:
        return
    success = {"success": True, "failure": False}.get(episode.outcome, False if episode.safety_hold else None)
    save_turn(ledger, turn := turns[0]._replace(is_reported=True, success=success))
    if episode.safety_hold and turn.is_candidate:
        trials.note_hold(library, turn, episode.cause)
    pair = find_turns(ledger, trial=turn.trial, composition=turn.composition, pair=turn.pair)
    if sum(each.success is not None and not each.told_by for each in pair) == 2:
        ledger.count_episode(next(each.episode for each in pair if not each.is_candidate))
