"""`kill -9` at each step of a trial. A light arm stands for the robot, and fails with every odd version."""

import json

from skill_marshal import srv

from faults import release, tripwires
from faults.audit import count, read
from faults.rig import answer, require, until

_BEFORE_EPISODES = list(tripwires.TRIAL_STEPS)[: list(tripwires.TRIAL_STEPS).index("turn being stored")]
_OVER = ("activated", "closed")


def kill(rig, victim, step, is_harmful):
    version = 2 * next(rig.versions) + is_harmful
    if step in _BEFORE_EPISODES:
        rig.propose_up_to(step, version=version)
    else:
        rig.propose(version=version)
        until("the robot holds the candidate", lambda: json.loads(rig.client.scheduler.details_json)["trials"])
        tripwires.arm(rig.folder, step)
        until(f"the trial has its {step}", lambda: _work(rig) or tripwires.is_held(rig.folder))
    rig.stop(victim)
    tripwires.release(rig.folder)
    rig.start()
    until("the trial is over", lambda: _work(rig) or _latest(rig)["state"] in _OVER)
    _audit(rig, _latest(rig), version, is_harmful)


def _latest(rig):
    return json.loads(read(rig, "SELECT body FROM proposals ORDER BY number DESC LIMIT 1")[0][0])


def _work(rig):
    """Runs an episode, unless a process is held. A trial that a fault has suspended is resumed, as a person would."""
    if tripwires.is_held(rig.folder):
        return
    if "governor" in rig.nodes.processes and (result := rig.begin_episode()):
        reply = until("the episode ends", lambda: result.done() or tripwires.is_held(rig.folder)) and answer(result, 0)
        if reply and reply.result.code and not tripwires.is_held(rig.folder):
            until("its episode is recorded", lambda: count(rig, "episodes") >= rig.reported)
    if not tripwires.is_held(rig.folder) and (proposal := _latest(rig))["state"] == "trial_suspended":
        fields = {"proposal_id": proposal["id"], "approve": True, "actor": "drill"}
        rig.client.call(srv.ReviewProposal, "governor/review_proposal", **fields)


def _audit(rig, proposal, version, is_harmful):
    mine = f"proposal_id = '{proposal['id']}'"
    verdicts = read(
        rig, f"SELECT json_extract(body, '$.verdict') FROM decisions WHERE kind = 'trial_verdict' AND {mine}"
    )
    require(verdicts == [("reject" if is_harmful else "accept",)], f"the trial has the verdicts {verdicts}")
    require(count(rig, f"decisions WHERE kind = 'trial_start' AND {mine}") == 1, "the trial did not start once")
    barred = {key for (key,) in read(rig, "SELECT key FROM facts WHERE topic = 'quarantine'")}
    require(all((ecm["id"] in barred) == is_harmful for ecm in proposal["ecms"].values()), "the quarantine is wrong")
    turns = read(
        rig,
        "SELECT pair, is_candidate, is_reported, success, outcome FROM turns LEFT JOIN episodes ON id = episode "
        f"WHERE trial = '{proposal['id']}' ORDER BY time",
    )
    require([pair for pair, *_ in turns] == [1 + n // 2 for n in range(len(turns))], "a pair is out of order, or short")
    for _, is_candidate, is_reported, success, outcome in turns:
        require(bool(is_reported) == bool(outcome), "a turn and its episode were not stored together")
        due = not (is_harmful and is_candidate)
        require(outcome in (None, "aborted") or success == due, "an episode ran another release than its turn's")
    ran = sum((release.SKILLS[0], version) in seen for seen in list(rig.commands.values()))
    require(not is_harmful or ran <= sum(turn[1] for turn in turns), "the candidate ran with no turn")
