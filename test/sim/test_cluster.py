import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from gym_tasks import OWN, moving, reach
from skill_marshal_core.errors import Code
from skill_marshal_core.sim import cluster, modules
from skill_marshal_core.sim.cluster import open_engines
from support import FIRST, needs_isolation, refusal, shipped_program

ray = pytest.importorskip("ray", reason="the cluster extra is not installed")
pytestmark = needs_isolation

PROGRAM, SEEDS = shipped_program(), np.arange(12)


@pytest.fixture(scope="module")
def address():
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Ray takes the GPU on trust. `auto` must ask the worker, and with this few episodes stay on the CPUs.
    small = {"num_cpus": 2, "num_gpus": 1, "object_store_memory": 100 << 20}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv(modules.VARIABLE, str(OWN))
        ray.init("local", include_dashboard=False, _node_ip_address="127.0.0.1", **small)
    yield ray.get_runtime_context().gcs_address
    ray.shutdown()


def run(driver, address=""):
    with open_engines(1, address) as engines:
        return engines.choose("auto", driver.task, len(SEEDS)).engine.run(driver, SEEDS).to_json()


def test_two_workers_give_this_machines_episodes_even_when_one_is_lost(address, tmp_path):
    program = PROGRAM

    class DiesOnce:
        task = program.task

        def start(self, seeds, like):
            (tmp_path / str(os.getpid())).touch()
            if seeds[0] == 0 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return program.start(seeds, like)

    assert run(DiesOnce(), address) == run(program)
    workers = {path.name for path in tmp_path.iterdir()}
    assert "died" in workers and len(workers) >= 3 and str(os.getpid()) not in workers


def test_a_gymnasium_task_gives_this_machines_episodes(address, monkeypatch):
    pytest.importorskip("gymnasium")
    monkeypatch.setenv(modules.VARIABLE, str(OWN))
    program = moving(reach(ends=6), 0.625)
    assert run(program, address) == run(program)


def test_a_worker_with_other_software_is_an_error(address, monkeypatch):
    monkeypatch.setattr(cluster, "software", lambda name: {"mujoco": "5.0.0"})
    assert "another version of" in refusal(Code.PROBE_FAILED, run, PROGRAM, address)


def test_a_cluster_of_another_version_is_the_callers_to_fix(address):
    script = "import ray; ray.__version__ = '2.0.1'; from skill_marshal_core.cli.app import main; main()"
    arguments = ["probe", "peg_in_hole", "--atomic", FIRST, "--cluster", address, "--no-cache"]
    ended = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, timeout=200)
    assert ended.returncode == 2 and f"Ray: {ray.__version__}" in ended.stderr and "Ray: 2.0.1" in ended.stderr
    assert "Traceback" not in ended.stderr
