"""The process that runs a script in another interpreter."""

import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.runtimes.process import RuntimeProcess, ScriptError
from skill_marshal_core.runtimes.setting import VARIABLE, interpreter

SCRIPT = """
import os, re, sys, time
print("noise while loading")

def echo(value):
    os.write(1, b"noise from a library " * 10_000 + b"\\n")
    return value

def surroundings():
    return sys.path, dict(os.environ)

def fail():
    raise KeyError("no such thing")

def unsendable():
    return object()

def die():
    print("out of \\x1b[31mmemory", file=sys.stderr)
    os.kill(os.getpid(), 9)

def spin(mark=None):
    if mark:
        open(mark, "w").write(str(os.getpid()))
    re.match("(a+)+$", "a" * 99 + "b")
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, f"first=/nowhere, other = {sys.executable},")
    (tmp_path / "script.py").write_text(SCRIPT)
    return tmp_path / "script.py"


def test_data_crosses_whole_and_nothing_of_ours_leaks_in(script, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/our/packages")
    process = RuntimeProcess("other", script, {"EXTRA": "1"})
    arrays = [np.arange(6, dtype=np.float32).reshape(2, 3).T, np.zeros((0, 3), bool), np.array(2.5)]
    arrays.append(np.random.default_rng(0).integers(0, 255, (600, 600, 3), np.uint8)[::-1])

    back = process.call("echo", 60, value={"arrays": arrays, "plain": (2**63, "é\udc80", None, np.float32(0.5))})

    assert back["plain"] == [2**63, "é\udc80", None, 0.5]
    for sent, received in zip(arrays, back["arrays"], strict=True):
        np.testing.assert_array_equal(received, sent, strict=True)
        assert received.flags.writeable
    path, environment = process.call("surroundings", 60)
    assert not [entry for entry in path if entry == "/our/packages" or "skill_marshal_core" in entry]
    assert "PYTHONPATH" not in environment and environment["EXTRA"] == "1"


def test_an_exception_is_an_error_and_the_process_lives_on(script):
    process = RuntimeProcess("other", script)
    with pytest.raises(ScriptError, match="raised KeyError: 'no such thing'") as caught:
        process.call("fail", 60)
    assert pickle.loads(pickle.dumps(caught.value)).kind == "KeyError"
    with pytest.raises(ScriptError, match="neither plain data nor an array"):
        process.call("unsendable", 60)
    with pytest.raises(TypeError):
        process.call("echo", 60, value=np.array([object()]))
    assert process.call("echo", 60, value=1) == 1


@pytest.mark.parametrize(
    ("function", "seconds", "said"),
    [("die", 60, r"ended on signal 9 .*out of \\x1b\[31mmemory"), ("spin", 0.2, "gave no answer to 'spin' in 0.2 s")],
)
def test_a_dead_or_stalled_process_is_an_error(script, function, seconds, said):
    process = RuntimeProcess("other", script)
    with pytest.raises(MarshalError, match=said) as caught:
        process.call(function, seconds)
    assert caught.value.code == Code.PROBE_FAILED and not process.alive
    with pytest.raises(MarshalError, match="ended"):
        process.call("echo", 60, value=1)


def test_a_missing_package_is_named(script):
    script.write_text("import not_installed")
    with pytest.raises(MarshalError, match=r"ended with status 1.*No module named 'not_installed'"):
        RuntimeProcess("other", script).call("anything", 60)


def test_a_busy_process_ends_with_its_killed_parent(script):
    mark = script.with_name("pid")
    code = f"from {RuntimeProcess.__module__} import *\n"
    code += f"RuntimeProcess('other', r'{script}').call('spin', 60, mark=r'{mark}')"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        while parent.poll() is None and not (mark.exists() and mark.read_text()):
            time.sleep(0.02)
        parent.kill()
    pid, deadline = int(mark.read_text()), time.monotonic() + 20
    while (running := _runs(pid)) and time.monotonic() < deadline:
        time.sleep(0.02)
    if running:
        os.kill(pid, signal.SIGKILL)
    assert not running


def _runs(pid):
    try:
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    except OSError:
        return False


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("", "no runtime 'lerobot'; install .* SKILL_MARSHAL_RUNTIMES=lerobot=/path"),
        ("aloha=/bin/sh", r"no runtime 'lerobot' \(it has aloha\)"),
        ("/bin/sh", "expected NAME=/path/to/python"),
        ("lerobot=/bin/sh,lerobot=/bin/sh", "lists 'lerobot' twice"),
        ("lerobot=/usr", "no program; name its bin/python"),
        ("lerobot=~nobody-at-all/python", "no program"),
    ],
)
def test_a_bad_setting_says_what_to_write(monkeypatch, setting, said):
    monkeypatch.setenv(VARIABLE, setting)
    with pytest.raises(MarshalError, match=said):
        interpreter("lerobot")
