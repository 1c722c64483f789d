"""Parameter files as rclpy reads them, and the nodes' log."""

import contextlib
import logging
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import rclpy

from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_ros import runtime
from skill_marshal_ros.distributions import DistributionCheck
from skill_marshal_ros.parameter_files import value_of
from skill_marshal_ros.parameters import declare


@contextlib.contextmanager
def governor_on(file):
    """A bare node with the governor's name."""
    context = rclpy.Context()
    context.init(["--ros-args", "--params-file", str(file)], initialize_logging=False)
    node = rclpy.create_node("governor", namespace="/site/cell", context=context, enable_rosout=False)
    try:
        yield node
    finally:
        node.destroy_node()
        context.shutdown()


def test_keys_match_a_node_as_they_do_in_rclpy(tmp_path):
    keys = ["governor", "/governor", "/**", "**", "/*", "/*/governor", "/*/*/governor", "/**/governor", "**/governor"]
    keys += ["site/cell/governor", "/site/**", "/site/*", "/**/cell/*", "/**/Governor", "/site:\n cell:\n  governor"]
    lines = [f"{key}:\n    ros__parameters: {{p{n}: x, last: '{n}'}}" for n, key in enumerate(keys)]
    (file := tmp_path / "params.yaml").write_text("\n".join(f"'{x[: x.index(':')]}'{x[x.index(':') :]}" for x in lines))
    with governor_on(file) as node:
        theirs = {name: parameter.value for name, parameter in node._parameter_overrides.items()}
    names = ["last", *(f"p{n}" for n in range(len(keys)))]
    assert {name: text for name in names if (text := value_of(file, "/site/cell/governor", name))} == theirs
    assert len(theirs) == 10


def test_an_empty_list_and_null_leave_a_parameter_empty(tmp_path):
    entries = "proposal_folders: [], allowed_selectors: null, cluster: null, max_pairs: 1e3, max_force: 1_000"
    (tmp_path / "params.yaml").write_text(f"/**:\n  ros__parameters: {{{entries}}}")
    with governor_on(tmp_path / "params.yaml") as node:
        assert declare(node, Settings) == Settings(max_pairs=1000, max_force=1000)


@pytest.mark.parametrize(
    ("key", "entry", "cause"),
    [("governor", "approval: always", "'governor' are ignored"), ("/**", "use_sim_time: 'true'", "use_sim_time")],
)
def test_a_governor_stops_on_a_bad_file_before_it_touches_the_library(tmp_path, key, entry, cause):
    (tmp_path / "params.yaml").write_text(f"{key}:\n  ros__parameters:\n    {entry}\n")
    arguments = ["--ros-args", "-r", "__ns:=/cell", "--params-file", tmp_path / "params.yaml"]
    ended = subprocess.run(
        [sys.executable, "-m", "skill_marshal_ros.governor", *arguments],
        env={**os.environ, "ROS_LOG_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert ended.returncode == 2 and cause in ended.stderr and not (tmp_path / "library").exists()


def test_no_text_can_forge_a_line_of_a_nodes_log():
    handler, lines = runtime._ToRosLog(), []
    handler.target = SimpleNamespace(info=lines.append)
    handler.emit(logging.LogRecord("", logging.INFO, "", 0, "rollback: %s", ("caf\udce9\x1b[0m\n[INFO] ok",), None))
    assert lines == [r"rollback: caf\udce9\x1b[0m [INFO] ok"]


def test_a_node_with_no_type_hash_is_taken_for_humble(system, monkeypatch, caplog):
    node = system.client().node
    check, real = DistributionCheck(node), node.get_publishers_info_by_topic("/rosout")
    check._look()
    assert real and not check.complaint
    real[0].topic_type_hash = type(real[0].topic_type_hash)(version=0)
    monkeypatch.setattr(node, "get_publishers_info_by_topic", lambda _: real)
    check._look()
    check._look()
    assert "Humble or older" in check.complaint and caplog.text.count("Humble or older") == 1
