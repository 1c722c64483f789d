"""Importing a server, what goes over the wire, and what is refused."""

import itertools
import json
import socket
import threading

import numpy as np
import pytest

from camera_skills import WRIST, camera_task
from command_line import run
from policy_server import REACH_FEATURES, PolicyServer, network
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.format import load_ecm, parse_ecm
from skill_marshal_core.ecm.save_ecm import encode
from skill_marshal_core.ecm.server import SAMPLES
from skill_marshal_core.ecm.summary import summarise
from skill_marshal_core.errors import Code
from skill_marshal_core.files import LARGE_BYTES
from skill_marshal_core.policies.kinds import planner_for
from skill_marshal_core.policies.server.pins import fixed_queries
from skill_marshal_core.robot.episode import Episode
from support import WORSE, eventually, refusal

SERVERS = "SKILL_MARSHAL_POLICY_SERVERS"


def zeros(*shape):
    return lambda _: {"actions": np.zeros(shape, np.float32)}


def disturbed(change):
    usual = network()
    return lambda observation: {"actions": change(usual(observation)["actions"])}


def rewritten(ecm, **server):
    header = ecm.contract.model_dump(mode="json", exclude_none=True)
    return encode({**header, "server": {**header["server"], **server}}, {})


def refused_import(capsys, tmp_path, address, *flags):
    arguments = "--task", "peg_in_hole", "--features", REACH_FEATURES, "-o", tmp_path / "skill", *flags
    code, printed = run("import", address, *arguments)
    assert code in (2, 4) and not (tmp_path / "skill").exists()
    return f"{printed} {capsys.readouterr().err}"


def test_inputs_images_and_the_prompt_reach_the_server_as_named(serve, tmp_path):
    server, image, task = serve(zeros(5, 7)), f"{WRIST}_image", camera_task(size=(6, 8))
    (tmp_path / "task.yaml").write_text(json.dumps({"base": "pick", "cameras": {WRIST: [6, 8]}}))
    flags = "--input", "observation/state=cube_pos,robot0_eef_pos", "--input", f"observation/wrist={image}"
    features = f"robot0_eef_pos,{image},robot0_gripper_qpos,cube_pos"
    path = server.imported(
        tmp_path / "skill", *flags, "--prompt", "lift é", "--image-flip", task=tmp_path / "task.yaml", features=features
    )
    episode, picture = Episode(Program(atomic(task), {"atomic": load_ecm(path)})), np.arange(144, dtype=np.uint8)
    state = {"cube_pos": np.array([1, 2, 3]), "robot0_eef_pos": np.array([4, 5, 6]), "robot0_gripper_qpos": [7, 8]}
    server.seen.clear()
    for _ in range(6):
        episode.answer(state, False, {image: picture.reshape(6, 8, 3)})
    sent, _ = server.seen
    assert list(sent) == ["observation/state", "observation/wrist", "robot0_gripper_qpos", "prompt"]
    assert sent["observation/state"].tolist() == [1, 2, 3, 4, 5, 6] and sent["observation/state"].dtype == np.float32
    assert np.array_equal(sent["observation/wrist"], picture.reshape(6, 8, 3)[::-1])
    assert (sent["observation/wrist"].dtype, sent["prompt"]) == (np.uint8, "lift é")


@pytest.mark.parametrize(
    ("infer", "flags", "chunk"),
    [(zeros(12), (), 1), (zeros(9, 12), ("--chunk", 4), 4), (lambda _: {"actions": [[0] * 12] * 3}, (), 3)],
)
def test_the_chunk_is_the_reply_unless_it_is_cut(serve, tmp_path, infer, flags, chunk):
    assert load_ecm(serve(infer).imported(tmp_path / "skill", *flags)).external.chunk == chunk


def test_a_sampling_server_that_offers_a_seed_is_pinned_and_never_sees_the_episodes_own(serve, tmp_path):
    def sample(observation):
        return {"actions": np.random.default_rng(observation["seed"]).normal(size=(1, 12))}

    server = serve(sample, metadata={"accepts": ["seed", "episode_id"]})
    ecm = load_ecm(server.imported(tmp_path / "skill"))
    query, planner = fixed_queries(ecm)[0], planner_for(ecm)
    for seed, step in [(2**52, 0), (2**52, 0), (2**52, 1), (2**52 + 1, 0)]:
        planner.plan([query._replace(seed=seed, step=step)])
    first, again, later, other = ((each["seed"], each["episode_id"]) for each in server.seen[-4:])
    assert ecm.external.pinned and first == again and len({first[0], later[0], other[0]}) == 3
    assert first[1] == later[1] != other[1] and first[0] < 2**31 and str(2**52) not in first[1]


@pytest.mark.parametrize(
    ("unit", "noise", "pinned"), [(1, 0, True), (1, 1e-6, True), (1, 1e-2, False), (1e-4, 1e-2, False)]
)
def test_rounding_is_tolerated_and_sampling_is_not_in_any_unit(serve, tmp_path, unit, noise, pinned):
    rng = np.random.default_rng(0)
    server = serve(disturbed(lambda actions: unit * (actions + rng.normal(0, noise, actions.shape))))
    code, result = run(
        "import", server.address, "--task", "peg_in_hole", "--features", REACH_FEATURES, "-o", tmp_path / "skill"
    )
    ecm = load_ecm(tmp_path / "skill")
    assert (code, summarise(ecm).pinned, "unpinned" in result["notes"][0]) == (0, pinned, not pinned)
    planner_for(ecm).verify()
    assert not {"seed", "episode_id", "prompt"} & {key for each in server.seen for key in each}


def test_other_weights_and_other_metadata_are_noticed_but_not_a_clock_or_a_restart(serve, tmp_path):
    clock, constant = itertools.count(), {"checkpoint": "a", "pose": np.ones(3), "rate": np.float32(20), 3: b"\xff"}
    server = serve(metadata=lambda: {**constant, "uptime": next(clock)})
    planner = planner_for(load_ecm(server.imported(tmp_path / "skill")))
    planner.verify()
    for link in server.connections:
        link.close()
    planner.verify()
    for infer, cause in [
        (network(WORSE), "answers to fixed observations differ"),
        (disturbed(lambda actions: actions + 1e-3), "where 0.0001 is allowed"),
        (disturbed(lambda actions: actions * np.nan), "now hold NaN"),
    ]:
        server.infer = infer
        assert cause in refusal(Code.PROBE_FAILED, planner.verify)
    server.infer, constant["checkpoint"] = network(), "b"
    assert """'checkpoint' was "a", and is "b\"""" in refusal(Code.PROBE_FAILED, planner.verify)


def packed(**changes):
    entry = {"data": bytes(96), "dtype": "<f8", "shape": [1, 12], **changes}
    return lambda _: {"actions": {b"__ndarray__": True, **{key.encode(): value for key, value in entry.items()}}}


def test_a_bad_reply_is_an_error_that_names_it(serve, tmp_path):
    server = serve()
    ecm = load_ecm(server.imported(tmp_path / "skill"))
    for infer, cause in [
        (zeros(1, 11), "shape (1, 11)"),
        (zeros(0, 12), "shape (0, 12)"),
        (zeros(1, 1, 12), "shape (1, 1, 12)"),
        (lambda _: {"action": 1}, "no 'actions', only action"),
        (lambda _: {"actions": None}, "no array of numbers"),
        (lambda _: {"actions": [[1], [1, 2]]}, "no array of numbers"),
        (packed(dtype="|O"), "no array of numbers"),
        (packed(dtype="what"), "no array of numbers"),
        (packed(shape=[10**12, 12]), "no array of numbers"),
        (lambda _: [1], "sent a list"),
        (lambda _: b"\xc1", "not msgpack"),
        (lambda _: bytes(17 << 20), "too big"),
        (lambda _: {}["\x1b[2Jstate"], "reports an error: KeyError"),
        (server.die, "broke off"),
    ]:
        server.infer = infer
        message = refusal(Code.PROBE_FAILED, planner_for(ecm).plan, fixed_queries(ecm)[:1])
        assert cause in message and server.address in message and message.isprintable()


def test_a_late_reply_is_never_taken_for_the_next(serve, tmp_path, monkeypatch):
    server, release = serve(), threading.Event()
    ecm = load_ecm(server.imported(tmp_path / "skill"))
    monkeypatch.setenv("SKILL_MARSHAL_POLICY_TIMEOUT", "1")
    planner, queries = planner_for(ecm), fixed_queries(ecm)
    server.infer = lambda observation: release.wait() and zeros(1, 12)(observation)
    assert "no answer within 1 s" in refusal(Code.PROBE_FAILED, planner.plan, queries[:1])
    server.infer = network()
    release.set()
    assert planner.plan(queries[1:2])[0].actions.ravel().tolist() == list(ecm.external.answers[1])


def test_a_server_that_stops_reading_does_not_hold_up_a_large_observation(serve):
    from skill_marshal_core.policies.server.connection import Connection

    server = serve()
    connection = Connection(server.address, 1)
    with eventually(lambda: server.connections)[0].protocol_mutex:
        large = {"image": np.zeros(32 << 20, np.uint8)}
        assert "no answer within 1 s" in refusal(Code.PROBE_FAILED, connection.ask, large)
    connection.close()


def test_queries_are_in_flight_together_on_a_bounded_number_of_connections(serve, tmp_path, monkeypatch):
    server, together, usual = serve(), threading.Barrier(4), network()
    ecm = load_ecm(server.imported(tmp_path / "skill"))
    monkeypatch.setenv("SKILL_MARSHAL_POLICY_CONNECTIONS", "4")
    server.infer, before = lambda seen: (together.wait(60), usual(seen))[1], len(server.connections)
    planner = planner_for(ecm)
    plans = planner.plan(fixed_queries(ecm))
    assert tuple(tuple(plan.actions.ravel()) for plan in plans) == ecm.external.answers
    assert len(server.connections) - before == planner.batch == 4 < SAMPLES
    del planner
    eventually(lambda: all(link.close_code for link in server.connections), 60)


def test_only_a_listed_server_is_connected_to(serve, tmp_path, monkeypatch, capsys):
    listed, other = serve(), PolicyServer(network())
    ecm = load_ecm(listed.imported(tmp_path / "good"))
    assert SERVERS in refused_import(capsys, tmp_path, other.address)
    connected = len(listed.connections)
    for address in (other.address, f"{listed.address}/more", listed.address.replace("ws:", "wss:")):
        assert SERVERS in refusal(Code.UNAVAILABLE, planner_for(parse_ecm(rewritten(ecm, address=address))).verify)
    for address in (f"{listed.address}@127.0.0.1:{other.port}", f"{listed.address}?a", f"{listed.address}\n"):
        assert "no server's address" in refusal(Code.BAD_FILE, parse_ecm, rewritten(ecm, address=address))
    monkeypatch.delenv(SERVERS)
    assert SERVERS in refusal(Code.UNAVAILABLE, planner_for(ecm).verify)
    assert (other.connections, len(listed.connections)) == ([], connected)
    for spelling in (f"127.0.0.1:{listed.port}", f" ,{listed.address.upper()}/ ,"):
        monkeypatch.setenv(SERVERS, spelling)
        planner_for(ecm).verify()
    other.die()


def test_no_redirect_is_followed_and_no_proxy_is_used(serve, tmp_path, monkeypatch, capsys):
    def redirect(link, _):
        response = link.respond(307, "")
        response.headers["Location"] = target.address
        return response

    target = serve()
    assert "cannot connect" in refused_import(capsys, tmp_path, serve(process_request=redirect).address)
    assert target.connections == []
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("ws_proxy", "http_proxy", "https_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        target.imported(tmp_path / "skill")
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()


@pytest.mark.parametrize(
    ("infer", "flags", "cause"),
    [
        (lambda seen: seen["observation/state"], (), "KeyError: 'observation/state'; it was sent "),
        (zeros(4, 7), (), "shape (4, 7)"),
        (zeros(4, 12), ("--chunk", 5), "at least 5 action(s)"),
        (zeros(4, 12), ("--delay", 3), "needs chunks of at least 6 actions"),
        (lambda _: {"actions": np.full((1, 12), np.nan)}, (), "NaN"),
        (zeros(4, 12), ("--activation", "relu"), "does not apply"),
    ],
)
def test_an_import_that_cannot_work_says_why(serve, tmp_path, capsys, infer, flags, cause):
    assert cause in refused_import(capsys, tmp_path, serve(infer).address, *flags)


def test_a_file_cannot_loosen_its_own_pin(serve, tmp_path):
    ecm = load_ecm(serve().imported(tmp_path / "skill"))
    assert "tolerance" in refusal(Code.BAD_FILE, parse_ecm, rewritten(ecm, tolerance=10))
    for answers in (ecm.external.answers[:1], [[]] * SAMPLES):
        assert "'answers' must hold" in refusal(Code.BAD_FILE, parse_ecm, rewritten(ecm, answers=answers))
    changes = {"prompt": "other"}, {"answers": []}, {"address": "ws://127.0.0.1:1"}, {}
    assert len({summarise(parse_ecm(rewritten(ecm, **each))).fingerprint for each in changes}) == len(changes)


def test_a_file_cannot_be_so_large_that_a_robot_would_host_it_unchecked(serve, tmp_path):
    ecm = load_ecm(serve().imported(tmp_path / "skill"))
    sizes = ecm.external.sizes | {ecm.contract.features[0]: LARGE_BYTES // 4}
    header = ecm.contract.model_dump(mode="json", exclude_none=True)
    header["server"]["sizes"] = sizes
    content = encode(header, {"input_mean": np.zeros(sum(sizes.values()))})
    assert "runs elsewhere" in refusal(Code.BAD_FILE, parse_ecm, content)
