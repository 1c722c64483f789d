import errno
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from faults import release
from skill_marshal_core.api.connection import submit
from skill_marshal_core.ecm import reader
from skill_marshal_core.errors import Code
from skill_marshal_core.files import write_file
from skill_marshal_core.governance.adoption import shipped_release
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import EpisodeRecord
from skill_marshal_core.robot.cache import ReleaseCache
from skill_marshal_core.robot.outbox import Outbox
from small import adopt_pair, constant
from support import BETTER, REACH, WORSE, refusal, shipped_program


def test_a_wrong_file_is_never_installed_and_the_cache_boots_with_no_simulator(tmp_path):
    submit(tmp_path / "library", shipped_release("tester"))
    cache = ReleaseCache(tmp_path / "robot")
    assert cache.restore() is None
    with Library(tmp_path / "library") as library:
        first = cache.install(library.active(), library.objects.get).release
    better = first.ecms[REACH].model_copy(update={"id": shipped_program(BETTER).ecms[REACH].id})
    refusal(Code.BAD_FILE, cache.install, first.followed_by({REACH: better}, {}), lambda _: WORSE.read_bytes())

    script = (
        "import pathlib, sys; sys.modules.update(dict.fromkeys(['mujoco', 'robosuite', 'torch']));"
        "from skill_marshal_core.robot.cache import ReleaseCache;"
        "print(ReleaseCache(pathlib.Path(sys.argv[1])).restore().release.generation)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "robot"], text=True) == "1\n"


@pytest.mark.parametrize("abort_before", [1, 2])
def test_a_release_that_a_rollback_stopped_never_boots_again_even_if_the_rollback_cannot_load(tmp_path, abort_before):
    submit(tmp_path / "library", release.adoption(release.SKILLS, release.composition()))
    cache = ReleaseCache(tmp_path / "robot")
    with Library(tmp_path / "library") as library:
        first = cache.install(library.active(), library.objects.get).release
    rollback = first.followed_by({}, {"absent": "0" * 64}, abort_before=abort_before)
    refusal(Code.BAD_FILE, cache.install, rollback, lambda _: b"")
    assert (cache.restore() is None) == (abort_before == 2)


def test_a_barred_release_boots_only_beside_a_server_or_once_it_is_cleared(tmp_path):
    submit(tmp_path / "library", release.adoption(release.SKILLS, release.composition()))
    with Library(tmp_path / "library") as library:
        first = ReleaseCache(tmp_path / "robot").install(library.active(), library.objects.get).release
    ReleaseCache(tmp_path / "robot").bar(lambda stored: stored == first)
    cache = ReleaseCache(tmp_path / "robot")
    assert "generation 1 was rolled back" in refusal(Code.UNAVAILABLE, cache.restore)
    assert cache.restore(even_if_barred=True).release == first
    cache.bar(lambda _: False)
    assert cache.restore().release == first


def test_the_scheduler_can_load_onnx_before_it_has_a_graph():
    pytest.importorskip("onnxruntime")
    script = (
        "from skill_marshal_core.robot import cache; real = cache.open_session;"
        "cache.open_session = lambda *given: print(real(*given).get_outputs()[0].name); cache.warm_up_onnx()"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "y\n"


def test_the_outbox_keeps_its_order_across_a_restart(tmp_path):
    episodes = [EpisodeRecord(generation=1, release_id="r", composition="c", outcome="success") for _ in range(12)]
    outbox = Outbox(tmp_path)
    for episode in episodes[:-1]:
        outbox.add(episode)
    outbox.remove_oldest()
    outbox, sent = Outbox(tmp_path), []
    outbox.add(episodes[-1])
    while episode := outbox.oldest():
        sent.append(episode)
        outbox.remove_oldest()
    assert sent == episodes[1:]


def test_a_record_that_cannot_be_read_holds_nothing_up_and_is_sent_after_a_restart(tmp_path, monkeypatch):
    first, second = (EpisodeRecord(generation=n, release_id="r", composition="c", outcome="success") for n in (1, 2))
    outbox = Outbox(tmp_path)
    outbox.add(first)
    outbox.add(second)
    read = Mock(side_effect=[OSError(errno.EMFILE, "too many open files"), second.model_dump_json()])
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", read)
        assert outbox.oldest() == second
    outbox.remove_oldest()
    assert Outbox(tmp_path).oldest() == first


def test_an_episode_from_before_rates_were_measured_is_still_sent(tmp_path):
    record = '{"id":"x1","time":5.0,"generation":1,"release_id":"r","composition":"c","outcome":"success","steps":4}'
    write_file(tmp_path / "outbox" / "000000000000.json", record.encode())
    assert Outbox(tmp_path).oldest().model_dump_json(exclude_defaults=True) == record


@pytest.fixture
def pair(tmp_path):
    """A cache that holds a first release, that release, and the library's files."""
    adopt_pair(tmp_path / "library")
    cache = ReleaseCache(tmp_path / "robot")
    with Library(tmp_path / "library") as library:
        return cache, cache.install(library.active(), library.objects.get).release, library.objects


def updated(first, ecm_id, skills=("one",), **changes):
    return first.followed_by(
        {name: first.ecms["one"].model_copy(update={"id": ecm_id}) for name in skills}, {}, **changes
    )


def test_each_deletion_is_synced_to_the_disk(pair, tmp_path, monkeypatch):
    cache, first, objects = pair
    synced, first = [], cache.install(updated(first, objects.put(constant(0.2))), objects.get).release
    first = cache.install(updated(first, objects.put(constant(0.3))), objects.get).release
    monkeypatch.setattr(
        os, "fsync", lambda fd: synced.append({each.name for each in Path(f"/proc/self/fd/{fd}").glob("*")})
    )
    second = updated(first, objects.put(constant(0.1)), ("one", "two"))
    cache.install(second, objects.get)
    assert synced[-1] == second.object_ids() | first.object_ids()
    refusal(Code.BAD_FILE, cache.install, updated(second, "0" * 64, abort_before=5), lambda _: b"")
    assert synced[-1] == {"objects", "spares.json"}


def test_a_rollback_needs_no_download(pair):
    cache, first, objects = pair
    second = cache.install(updated(first, objects.put(constant(0.1))), objects.get).release
    back = updated(second, first.ecms["one"].id, origin="rollback")
    assert cache.install(back, Mock(side_effect=AssertionError)).release == back


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("os.abort()", "stopped the process"), ("raise RuntimeError('Unsupported model IR version')", "IR version")],
)
def test_a_release_that_this_onnxruntime_cannot_run_is_not_taken(pair, tmp_path, monkeypatch, request, fault, cause):
    """Only the process that tries the graph gets the faulty onnxruntime, so a crash would not reach the test."""
    ort = pytest.importorskip("onnxruntime")
    from graphs import graph_file

    cache, first, objects = pair
    body = "<int64[2] all = {1, 12}> {action = Expand(obs, all)}"
    second = updated(first, objects.put(graph_file(body, action_size=12, doc_string=fault)), ("two",))
    script = f"import os, onnxruntime\ndef fail(*_, **__): {fault}\nonnxruntime.InferenceSession = fail"
    write_file(tmp_path / "faulty" / "sitecustomize.py", script.encode())
    request.addfinalizer(reader._READER.stop)
    reader._READER.stop()
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path / "faulty")
        message = refusal(Code.UNAVAILABLE, cache.install, second, objects.get)
    assert f"onnxruntime {ort.__version__}, cannot run 'two'" in message and cause in message
    assert cache.restore().release == first
    reader._READER.stop()
    assert cache.install(second, objects.get).release == second
