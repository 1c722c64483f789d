"""The protocol, against openpi's own code. Its server is in no package, so that test needs its `src` on PYTHONPATH."""

import socket
import threading
import types

import numpy as np
import pytest
from openpi_client import msgpack_numpy
from openpi_client.websocket_client_policy import WebsocketClientPolicy

from command_line import run
from policy_server import REACH_FEATURES, network
from skill_marshal_core.api.probing import probe
from skill_marshal_core.ecm.format import load_ecm
from skill_marshal_core.errors import Code
from skill_marshal_core.policies.kinds import planner_for
from skill_marshal_core.policies.server import wire
from skill_marshal_core.policies.server.pins import fixed_queries
from support import BETTER, eventually, refusal


@pytest.mark.parametrize("array", [np.arange(24, dtype=np.uint8).reshape(2, 4, 3)[::-1], np.float32([[0.1, -2]]).T])
def test_arrays_are_packed_as_its_client_packs_them(array):
    assert wire.pack_array(array) == msgpack_numpy.pack_array(array)
    np.testing.assert_array_equal(wire.unpack_numbers(msgpack_numpy.pack_array(array)), array)


def test_its_client_and_ours_say_and_hear_the_same(serve, tmp_path):
    server = serve(network(chunk=3), metadata={"name": "reach"})
    ecm = load_ecm(server.imported(tmp_path / "skill", "--prompt", "reach"))
    (plan,) = planner_for(ecm).plan(fixed_queries(ecm)[:1])
    client = WebsocketClientPolicy("127.0.0.1", server.port)
    np.testing.assert_array_equal(client.infer(server.seen[-1])["actions"], plan.actions)
    np.testing.assert_equal(*server.seen[-2:])
    assert client.get_server_metadata() == {"name": "reach"}


def test_its_server_is_imported_and_probed_and_its_error_is_reported(tmp_path, monkeypatch):
    serving = pytest.importorskip("openpi.serving.websocket_policy_server", reason="openpi's source is not on the path")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    policy, address, skill = types.SimpleNamespace(infer=network()), f"ws://127.0.0.1:{port}", tmp_path / "skill"
    server = serving.WebsocketPolicyServer(policy, "127.0.0.1", port, {"reset_pose": np.zeros(3)})
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("SKILL_MARSHAL_POLICY_SERVERS", address)
    eventually(
        lambda: not run("import", address, "--task=peg_in_hole", "--features", REACH_FEATURES, "-o", skill)[0], 30
    )

    terms = {"episodes": 4, "library": tmp_path, "workers": 1, "engine": "native"}
    served, local = (probe("peg_in_hole", atomic=each, **terms) for each in (skill, BETTER))
    assert (served.outcomes, served.successes) == (local.outcomes, 4)
    policy.infer = lambda seen: seen["absent"]
    assert "KeyError: 'absent'" in refusal(Code.PROBE_FAILED, probe, "peg_in_hole", atomic=skill, **terms)
