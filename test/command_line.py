"""Runs `skill-marshal` in the test's own process, or in another."""

import contextlib
import io
import json
import signal
import subprocess
import sys

import pytest

from skill_marshal_core.cli.app import main


def printed(*arguments):
    """The exit code and the output of a command."""
    with contextlib.redirect_stdout(io.StringIO()) as output, pytest.raises(SystemExit) as ended:
        main(list(map(str, arguments)))
    return ended.value.code, output.getvalue()


def run(*arguments):
    """The exit code and the JSON of a command."""
    code, output = printed(*arguments, "--json")
    return code, json.loads(output or "null")


@contextlib.contextmanager
def until_ctrl_c(*arguments, how="SIGINT"):
    """A command in a process of its own, which gets Ctrl-C at the end. A shell's background job would ignore that."""
    script = (
        "import signal; signal.signal(2, signal.default_int_handler); signal.signal(1, signal.SIG_DFL);"
        "import skill_marshal_core.cli.app as a; a.main()"
    )
    with subprocess.Popen([sys.executable, "-c", script, *map(str, arguments)], stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.Signals[how])
            process.communicate()
