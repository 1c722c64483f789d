import importlib.util
import platform

import pytest

MISSING = [name for name in ("rclpy", "skill_marshal") if importlib.util.find_spec(name) is None]


class _Skipped(pytest.Module):
    def collect(self):
        pytest.skip(
            f"{' and '.join(MISSING)} cannot be imported on this {platform.machine()} machine: run 'make setup' "
            "with ROS 2 sourced, or on x86-64 Linux, where the ROS wheels work"
        )


def pytest_pycollect_makemodule(module_path, parent):
    return _Skipped.from_parent(parent, path=module_path) if MISSING else None


@pytest.fixture
def system(tmp_path):
    from skill_marshal_ros.local_system import LocalSystem

    with LocalSystem(tmp_path) as system:
        yield system
    for log in tmp_path.glob("*.log"):
        print(f"--- {log.name}\n{log.read_text()}")
        assert "Traceback" not in log.read_text()
