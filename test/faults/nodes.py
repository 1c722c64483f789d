"""Each node as a process of its own. They are forked from one that has done the imports, so a restart is cheap."""

import contextlib
import functools
import importlib
import json
import multiprocessing
import os
import secrets
import signal
import sys
from multiprocessing import forkserver
from pathlib import Path

from faults import tripwires
from skill_marshal_core.evaluation import worker
from skill_marshal_core.processes import exit_with_parent

NODES = ("governor", "version_server", "scheduler", "sim_robot")

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["faults.preload"])


class Nodes:
    """Keeps the library, the robot's cache and the logs in `folder`, on a DDS domain and namespace of its own."""

    def __init__(self, folder):
        self.folder, self.library, self.cache = folder, folder / "library", folder / "robot"
        self.namespace, self.domain_id = f"/faults_{secrets.token_hex(4)}", 20 + secrets.randbelow(80)
        self.processes = {}

    def start(self, node, parameters, name=""):
        """`name` tells a second copy of a node from the first. The parameter `module` names one that stands for it."""
        module = parameters.pop("module", f"skill_marshal_ros.{node}")
        folders = {"cache": str(self.cache), "library": str(self.library)}
        arguments = ["--ros-args", "-r", f"__ns:={self.namespace}"]
        for key, value in {**folders, **parameters}.items():
            arguments += ["-p", f"{key}:={json.dumps(value)}"]
        environment = {
            "ROS_DOMAIN_ID": str(self.domain_id),
            "ROS_LOG_DIR": str(self.folder / "ros"),
            "FASTRTPS_DEFAULT_PROFILES_FILE": str(Path(__file__).with_name("dds.xml")),
        }
        log = self.folder / f"{name or node}.log"
        log.touch()
        process = self.processes[name or node] = _FORKS.Process(
            target=_run, args=(node, module, arguments, environment, log)
        )
        process.start()

    def stop(self, name, how=signal.SIGINT):
        process = self.processes.pop(name)
        if process.is_alive():
            os.kill(process.pid, how)
        process.join(60)
        process.kill()
        process.join()

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def pid(self, name):
        """Of a node, or of the governor's `worker`, which is None while there is none."""
        if name != "worker":
            return self.processes[name].pid
        with contextlib.suppress(OSError, ValueError):
            pid = int((self.folder / "worker.pid").read_text())
            if _status(pid, "PPid") == _status(self.pid("governor"), "PPid"):
                return pid
        return None

    def memory(self, name):
        """Resident anonymous memory, in MB. Pages of files come and go with the machine's other work."""
        return _status(self.pid(name), "RssAnon") * 1024 / 1e6


def _status(pid, key):
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{key}:")[2].split()[0])


def _run(node, module, arguments, environment, log):
    exit_with_parent()
    os.environ.update(environment)
    with log.open("ab") as stream:
        for output in (1, 2):
            os.dup2(stream.fileno(), output)
    sys.argv = [node, *arguments]
    tripwires.lay(log.parent, node)
    _fork_workers(log.parent)
    importlib.import_module(module).main()


def _fork_workers(folder):
    """Has a governor's workers forked as the nodes are, by the server that already runs."""
    forkserver._forkserver.ensure_running = lambda: None
    worker._PROCESSES, worker._serve = _FORKS, functools.partial(_serve, folder)


def _serve(folder, *arguments):
    (folder / "worker.pid").write_text(str(os.getpid()))
    tripwires.lay(folder, "worker")
    worker._serve(*arguments)
