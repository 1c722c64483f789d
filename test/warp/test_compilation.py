"""The background compile, with a short script in place of the compiler."""

import logging
import subprocess
import sys

import pytest

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.sim.warp.compilation import PROGRESS_PREFIX, Compiler, receipt, stand_in
from skill_marshal_core.tasks.spec import load_task

PICK = load_task("pick")


@pytest.fixture
def compile_with(monkeypatch, tmp_path):
    monkeypatch.setenv("SKILL_MARSHAL_CACHE", str(tmp_path))
    popen = subprocess.Popen

    def replace(script):
        monkeypatch.setattr(subprocess, "Popen", lambda _, **options: popen([sys.executable, "-c", script], **options))
        return Compiler("cpu", 1)

    return replace


def test_progress_reaches_the_log_and_the_compile_is_not_repeated(compile_with, caplog):
    compiler = compile_with(f"print('noise\\n{PROGRESS_PREFIX}1 of 1'); open({str(receipt(PICK, 'cpu'))!r}, 'w')")
    with caplog.at_level(logging.INFO, "skill_marshal.sim"):
        compiler.pending(PICK).wait(lambda: None)
    assert caplog.messages[1:] == [f"{PROGRESS_PREFIX}1 of 1"]
    assert compiler.pending(PICK) is None


def test_tasks_share_a_compile_only_if_they_launch_the_same_kernels():
    alike = PICK.changed(name="own", horizon=3, features={"cube_pos": 3}, controller={"kp": 100})
    assert (stand_in(alike), receipt(alike, "cpu")) == (PICK, receipt(PICK, "cpu"))
    for other in (PICK.changed(robots=["UR5e"]), PICK.changed(environment="Door")):
        assert stand_in(other) == other
        assert receipt(other, "cpu") != receipt(PICK, "cpu")


def test_a_failure_names_its_log(compile_with):
    compiler = compile_with("raise SystemExit('out of memory')")
    compilation = compiler.pending(PICK)
    with pytest.raises(MarshalError, match="exit code 1") as caught:
        compilation.wait(lambda: None)
    log = receipt(PICK, "cpu").with_suffix(".log")
    assert str(log) in caught.value.message
    assert "out of memory" in log.read_text()
    assert compiler.pending(PICK) is compilation


def test_a_cache_that_cannot_be_written_is_an_error_with_a_cause(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SKILL_MARSHAL_CACHE", str(tmp_path / "file"))
    with pytest.raises(MarshalError, match="cannot compile the warp kernels") as caught:
        Compiler("cpu", 1).pending(PICK)
    assert caught.value.code == Code.UNAVAILABLE
