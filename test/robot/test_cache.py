import subprocess
import sys

from skill_marshal_core.errors import Code
from skill_marshal_core.governance.adoption import shipped_release
from skill_marshal_core.governance.channel import submit
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.records import EpisodeRecord
from skill_marshal_core.robot.cache import Outbox, ReleaseCache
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
