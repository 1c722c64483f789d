"""Large and slow skills, between real nodes."""

import os
import signal

import pytest
from skill_marshal import srv

from command_line import printed, run
from graphs import graph_file
from large_skills import padded, pinning
from skill_marshal_core.errors import Code
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.schema import digest
from skill_marshal_ros.pieces import as_options
from small import adopt_pair
from support import eventually, refusal

SLOW = """<int64[4] shape = {1, 1, 260, 260}, int64[2] all = {1, 12}> {
    wide = Expand(obs, shape)
    pooled = MaxPool<kernel_shape = [130, 130], dilations = [2, 1], pads = [65, 0, 65, 0]>(wide)
    mean = ReduceMean<axes = [2, 3], keepdims = 0>(pooled)
    action = Expand(mean, all)}"""
"""Each step makes about 300 million comparisons."""


@pytest.fixture
def client(system, monkeypatch):
    monkeypatch.setenv("ROS_DOMAIN_ID", str(system.domain_id))
    adopt_pair(system.library)
    system.start("governor", selector="naive")
    for node in ("version_server", "scheduler"):
        system.start(node)
    client = system.client()
    client.wait_for_generation(1)
    client.wait_for(lambda: client.governor.generation, "governor")
    return client


def test_large_files_cross_in_pieces_that_resume_and_a_slow_policy_is_refused(system, client, tmp_path):
    weights, seen, ros = os.urandom(24 << 20), [], ("--ros", system.namespace)
    skill, on_the_robot = pinning(tmp_path / "skill", {"model": weights}), ObjectStore(tmp_path / "robot" / "objects")

    def break_off(_, done, size):
        seen.append(done)
        if len(seen) == 5:
            raise KeyboardInterrupt

    client.progress = break_off
    with pytest.raises(KeyboardInterrupt):
        client.propose("one", skill)
    client.propose("one", skill)
    assert seen[5] == seen[4] > 0 and seen[-1] == len(weights)

    # The robot is killed in mid-download, and goes on from there.
    eventually(lambda: on_the_robot.incoming.received(digest(weights)) > 2 << 20)
    system.stop("scheduler", signal.SIGKILL)
    had = on_the_robot.incoming.received(digest(weights))
    system.start("scheduler")
    client.wait_for_generation(2)
    fetched = [
        float(line.split("fetching ")[1].split()[0])
        for line in system.log("scheduler").split("\n")
        if "fetching" in line
    ]
    assert on_the_robot.get(digest(weights)) == weights and fetched[-1] <= (len(weights) - had) / 1e6 + 1

    (tmp_path / "large").write_bytes(large := padded(0.5, 2 << 20))
    assert run("propose", tmp_path / "large", "--skill", "two", "--wait", *ros)[1]["generation"] == 3
    client.wait_for_generation(3)
    assert run("library", "pull", tmp_path / "copy", *ros)[0] == 0
    assert ObjectStore(tmp_path / "copy" / "objects").get(digest(weights)) == weights

    # A request with no options still gets the whole file, and no piece is longer than a mebibyte.
    def get(**options):
        return client.call(srv.GetFile, "version_server/get_file", id=digest(large), options=as_options(**options))

    assert bytes(get().data) == large and bytes(get(offset=5, length=10**9).data) == large[5 : 5 + (1 << 20)]
    assert "number of bytes" in refusal(Code.BAD_PARAMETER, get, offset=-1)
    unsent = {"skill": "one", "options": as_options(upload="0" * 64)}
    assert "has been sent" in refusal(
        Code.NOT_FOUND, client.call, srv.ProposeUpdate, "governor/propose_update", **unsent
    )

    (tmp_path / "slow").write_bytes(graph_file(SLOW, action_size=12))
    client.propose("one", tmp_path / "slow")
    eventually(lambda: "'one' is too slow for this robot" in client.governor.details_json)
    assert client.scheduler.generation == 3
    for command in (["status"], ["watch", "--once"]):
        assert "too slow" in " ".join(printed(*command, *ros)[1].split())
    client.wait_for_generation(client.rollback())
    assert not client.scheduler.load_error
