import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SYSTEM_PYTHON = os.path.realpath(sys.executable)
PACKAGES = f"lib/python3.{sys.version_info.minor}/site-packages"


class Clone:
    """A copy of the set-up's files, and a shell with no ROS in which pip can reach no index."""

    def __init__(self, folder):
        self.folder, self.venv = folder, folder / ".venv"
        self.python, self.packages = SYSTEM_PYTHON, self.venv / PACKAGES
        for name in ("scripts", "requirements"):
            shutil.copytree(ROOT / name, folder / name)
        for name in ("Makefile", "setup.py"):
            shutil.copy(ROOT / name, folder)
        self.environment = {
            "PATH": os.environ["PATH"],
            "PYTHON": self.python,
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_NO_INDEX": "1",
            "UV_OFFLINE": "1",
        }

    def run(self, *command, **variables):
        """The exit code of a command, and all that it printed."""
        environment = {**self.environment, **{name: str(value) for name, value in variables.items()}}
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(command, cwd=self.folder, env=environment, **options)
        return done.returncode, done.stdout

    def make_venv(self, ros="none"):
        """A whole venv, which borrows our pip because installing one takes seconds."""
        assert self.run(self.python, "-m", "venv", "--without-pip", ".venv") == (0, "")
        (self.packages / "pip").symlink_to(metadata.distribution("pip").locate_file("pip"))
        (self.venv / ".ros").write_text(f"{ros}\n")

    def source_ros(self, distribution):
        """Sources a folder that passes for a ROS install, and returns the set-up's name for it."""
        prefix = self.folder.parent / distribution
        for path in ("share/rclpy/package.xml", "python/rclpy/impl/implementation_singleton.py"):
            (prefix / path).parent.mkdir(parents=True)
            (prefix / path).touch()
        self.environment |= {
            "ROS_DISTRO": distribution,
            "AMENT_PREFIX_PATH": f"{self.folder.parent}/overlay:{prefix}",
            "PYTHONPATH": str(prefix / "python"),
        }
        return f"{distribution} in {prefix}"


@pytest.fixture
def clone(tmp_path):
    return Clone(tmp_path / "my clone")
