"""What must hold after any fault. It reads the ledger with SQL of its own, and trusts no code of the governor's."""

import contextlib
import hashlib
import json
import sqlite3

from faults import release
from faults.rig import require, until

_CUT_OFF = contextlib.suppress(sqlite3.OperationalError)


def read(rig, sql):
    """It opens the ledger read-only, so a transaction that was cut off is the nodes' to roll back."""
    address = f"{(rig.nodes.library / 'ledger.sqlite').as_uri()}?mode=ro"

    def attempt():
        with contextlib.closing(sqlite3.connect(address, 60, uri=True)) as ledger, _CUT_OFF:
            return [ledger.execute(sql).fetchall()]
        return None

    return until("the ledger can be read", attempt)[0]


def count(rig, rows):
    return read(rig, f"SELECT count(*) FROM {rows}")[0][0]


def live_generation(rig):
    return count(rig, "releases WHERE live")


def authors(body):
    """The skills and versions that drive the composition in a release."""
    return {(skill, int(body["ecms"][skill]["label"])) for skill in release.SKILLS}


def wait_for_verdicts(rig):
    waiting = "proposals WHERE state IN ('queued', 'probing')"
    while left := count(rig, waiting):
        until("the queue moves", lambda left=left: count(rig, waiting) != left)
    until("every decision is published", lambda: not count(rig, "decisions WHERE NOT published"))


def audit(rig):
    """Starts whatever is down, lets the system come to rest, and raises `Loss` at the first broken promise."""
    rig.start()
    wait_for_verdicts(rig)
    until("the robot has the live release", lambda: rig.client.scheduler.generation == live_generation(rig))
    generation, seen = rig.run_episode()
    until("every episode is in the ledger", lambda: count(rig, "episodes") >= rig.reported)
    decisions, releases = (
        [json.loads(body) for (body,) in read(rig, f"SELECT body FROM {table} ORDER BY rowid")]
        for table in ("decisions", "releases")
    )
    require(generation == len(releases), f"the robot runs generation {generation} of {len(releases)}")
    require(seen == authors(releases[-1]), f"generation {generation} was commanded by {seen}")
    _check_decisions(rig, decisions)
    _check_releases(rig, decisions, releases)
    _check_episodes(rig, releases + [each for each in decisions if each["kind"] == "trial_start"])
    require(read(rig, "PRAGMA integrity_check") == [("ok",)], "the ledger is damaged")
    for name, process in rig.nodes.processes.items():
        require(process.is_alive(), f"{name} has died")
        require("Traceback" not in rig.nodes.log(name), f"{name} met a failure that it did not expect")


def _check_decisions(rig, decisions):
    ids = [decision["id"] for decision in decisions]
    require(ids[: len(rig.history)] == rig.history, "the history has changed")
    rig.history = ids
    until("every decision has been heard", lambda: rig.client.decisions.keys() >= set(ids))
    require(len(rig.client.decisions) == len(ids), "a decision was published and not stored")
    verdicts = {proposal: [] for proposal in rig.acknowledged}
    for decision in decisions:
        if not decision["kind"].startswith("trial_"):
            verdicts.get(decision["proposal_id"], []).append(decision["verdict"])
    for proposal, found in verdicts.items():
        due = "error" if proposal in rig.damaged else "accept"
        require(found == [due], f"an acknowledged proposal has the verdicts {found}, and not one {due}")


def _check_releases(rig, decisions, releases):
    """Each is the one before it with what one accept or adoption brought, or the one that a rollback names."""
    tried = {each["proposal_id"] for each in decisions if each["kind"] == "trial_start"}
    final = [each for each in decisions if each["kind"] != "verdict" or each["proposal_id"] not in tried]
    grounds = [each for each in final if each["verdict"] == "accept" or each["kind"] in ("adoption", "rollback")]
    require(len(grounds) == len(releases), f"{len(grounds)} decisions made {len(releases)} releases")
    ecms = {}
    for decision, body in zip(grounds, releases, strict=True):
        is_rollback = decision["kind"] == "rollback"
        ecms = releases[decision["evidence"]["to"] - 1]["ecms"] if is_rollback else {**ecms, **decision["ecms"]}
        require(body["ecms"] == ecms, f"generation {body['generation']} is not what was accepted")
    for object_id in {ecm["id"] for decision in grounds for ecm in decision["ecms"].values()}:
        path = rig.nodes.library / "objects" / object_id
        require(path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == object_id, "an ECM is gone")


def _check_episodes(rig, releases):
    approved = [authors(body) for body in releases]
    for seen in list(rig.commands.values()):
        require(any(seen <= each for each in approved), f"an episode was commanded by {seen}, which is no release")
