"""Disks that are full or read-only, and damaged files. The mounts need the namespace of `scripts/isolated`."""

import contextlib
import errno
import hashlib
import random
import subprocess

from faults import release, tripwires
from faults.audit import live_generation, wait_for_verdicts
from faults.rig import answer, require, until
from skill_marshal_core.api.connection import submit
from skill_marshal_core.errors import Code
from skill_marshal_core.governance.changes import Rollback


@contextlib.contextmanager
def mounted(folder, *options):
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", *options, folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def small_disk(folder):
    return mounted(folder, "-t", "tmpfs", "-o", "size=8m", "tmpfs")


def read_only(folder):
    return mounted(folder, "--bind", "-o", "ro", folder)


@contextlib.contextmanager
def full(folder):
    """Gives a function that takes whatever space has come free since."""

    def fill():
        try:
            while True:
                filler.write(bytes(4096))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise

    with (folder / "filler").open("wb", buffering=0) as filler:
        fill()
        yield fill
    (folder / "filler").unlink()


def library_fails(rig, fault, step):
    """From `step` on, the library cannot be written. New proposals are refused, and the robot works on."""
    reply = rig.propose_up_to(step)
    with fault(rig.nodes.library) as refill:
        tripwires.release(rig.folder)
        answer(reply)
        _expect_refusal(rig, refill)
        rig.run_episode()


def start_on_a_full_library(rig):
    rig.propose_up_to("verdict stored")
    rig.stop("governor")
    tripwires.release(rig.folder)
    with full(rig.nodes.library) as refill:
        rig.start()
        _expect_refusal(rig, refill)


def roll_back_on_a_full_library(rig, times):
    """Each goes through on the library's reserve and reaches the robot, though all that comes free is taken again."""
    for _ in range(times):
        rig.propose()
    wait_for_verdicts(rig)
    with full(rig.nodes.library) as refill:
        for _ in range(times):
            _expect_refusal(rig, refill)
            generation = submit(rig.nodes.library, Rollback(actor="drill")).generation
            rig.client.wait_for_generation(generation)
            require(rig.run_episode()[0] >= generation, "the robot did not take the rollback")


def start_on_a_read_only_library(rig):
    """The governor says why it cannot run. The version server serves a robot that has no cache."""
    for node in ("governor", "version_server", "scheduler"):
        rig.stop(node)
    (rig.nodes.cache / "release.json").unlink()
    with read_only(rig.nodes.library):
        rig.launch("governor")
        until("the governor gives up", lambda: not rig.nodes.processes["governor"].is_alive())
        status = rig.nodes.processes.pop("governor").exitcode
        require(status == 2 and "Read-only" in rig.nodes.log("governor"), f"the governor left with status {status}")
        rig.start("version_server", "scheduler")
        require(rig.run_episode()[0] == live_generation(rig), "the robot does not run the live release")
        rig.stop("version_server")


def robots_disk_fills(rig, step):
    before = live_generation(rig)
    rig.propose_up_to(step)
    with full(rig.nodes.cache):
        tripwires.release(rig.folder)
        _expect_old_release(rig, before, "No space")


def damaged_upload(rig, seed):
    """Cut short, or with a broken header. A changed weight would be another ECM, which is probed like any."""
    rng = random.Random(seed)
    damage = rng.choice([lambda file: file[: rng.randrange(1, len(file))], lambda file: rng.randbytes(16) + file[16:]])
    reply = rig.propose(damage=damage)
    require(reply.code == Code.BAD_FILE, f"a damaged file got the reply '{reply.message}'")


def damaged_candidate(rig, step, seed):
    version, before = next(rig.versions), live_generation(rig)
    proposal = answer(rig.propose_up_to(step, version=version), 60).proposal_id
    rig.damaged.add(proposal)
    with _damaged(rig.nodes.library, version, seed):
        tripwires.release(rig.folder)
        wait_for_verdicts(rig)
    require("is damaged" in rig.client.verdict(proposal, 60).reason, "the verdict does not name the damage")
    require(live_generation(rig) == before, "a damaged ECM was activated")


def damaged_release(rig, step, seed):
    """The robot keeps the old release until a good copy is put back."""
    version, before = next(rig.versions), live_generation(rig)
    rig.propose_up_to(step, version=version)
    with _damaged(rig.nodes.library, version, seed):
        tripwires.release(rig.folder)
        _expect_old_release(rig, before, "is damaged")


def damaged_cache(rig, seed):
    """The scheduler restarts on it, and fetches the file again."""
    version = max(version for _, version in rig.run_episode()[1])
    rig.stop("scheduler")
    with _damaged(rig.nodes.cache, version, seed):
        rig.start()
        require(rig.run_episode()[1] == {(skill, version) for skill in release.SKILLS}, "a damaged ECM ran")


@contextlib.contextmanager
def _damaged(store, version, seed):
    """One flipped bit, a lost end, or another valid ECM under this one's name."""
    rng, skill = random.Random(seed), release.SKILLS[seed % 2]
    good = release.ecm(skill, version)
    flipped = bytearray(good)
    flipped[rng.randrange(len(good))] ^= 1 << rng.randrange(8)
    path = store / "objects" / hashlib.sha256(good).hexdigest()
    path.write_bytes([flipped, good[: rng.randrange(len(good))], release.ecm(skill, 60_000)][seed % 3])
    yield
    path.write_bytes(good)


def _expect_refusal(rig, refill):
    def attempt():
        if refill:
            refill()
        reply = rig.propose()
        return reply if reply.code else None

    reply = until("a proposal is refused", attempt)
    require(reply.code == Code.LIBRARY_DAMAGED and str(rig.nodes.library) in reply.message, reply.message)


def _expect_old_release(rig, generation, cause):
    until("the scheduler says why it cannot load", lambda: cause in rig.client.scheduler.load_error)
    require(rig.run_episode()[0] == generation, "the robot did not keep the old release")
