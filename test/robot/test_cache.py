import errno
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

from faults import release
from skill_marshal_core.api.connection import submit
from skill_marshal_core.errors import Code
from skill_marshal_core.governance.adoption import shipped_release
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import EpisodeRecord
from skill_marshal_core.robot.cache import ReleaseCache
from skill_marshal_core.robot.outbox import Outbox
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
