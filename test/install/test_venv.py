"""What `make` does before it installs anything."""

import shutil

import pytest

MAKE = shutil.which("make")


@pytest.fixture
def without_compiler(clone):
    """Leaves on the path only what the scripts themselves run, so the set-up stops before it makes a venv."""
    tools = clone.folder.parent / "tools"
    tools.mkdir()
    for name in ("bash", "cat", "dirname", "grep", "uname"):
        (tools / name).symlink_to(shutil.which(name))
    clone.environment["PATH"] = str(tools)


def test_everything_missing_is_named_in_one_line_before_anything_is_removed(clone, without_compiler):
    clone.source_ros("jazzy")
    bare = clone.folder.parent / "bare"
    bare.mkdir()
    (bare / "sitecustomize.py").write_text(
        "import sys, sysconfig\nsys.modules['ensurepip'] = None\nsysconfig.get_config_vars()['INCLUDEPY'] = 'absent'\n"
    )
    for library in ("libGL.so.1", "libgthread-2.0.so.0"):
        (bare / library).touch()
    clone.venv.mkdir()
    code, said = clone.run(MAKE, "demo", LD_LIBRARY_PATH=bare, PYTHONPATH=f"{bare}:{clone.environment['PYTHONPATH']}")
    (line,) = [line.split()[3:] for line in said.splitlines() if "sudo apt install" in line]
    assert [name.rpartition("-")[2] for name in line[:2]] == ["venv", "dev"]
    assert line[2:] == ["libgl1", "libglib2.0-0", "build-essential", "cmake"]
    assert code == 2 and clone.venv.is_dir()


def test_a_sound_venv_is_kept_and_nothing_is_installed_again(clone):
    clone.make_venv(clone.source_ros("jazzy"))
    (clone.venv / ".done-run").touch()
    assert clone.run(MAKE, "venv") == (0, "")
    assert (clone.packages / "pip").is_symlink()


def test_a_venv_from_before_the_record_of_its_ros_is_kept(clone):
    clone.make_venv()
    (clone.venv / ".ros").unlink()
    assert clone.run("scripts/make_venv") == (0, "")
    assert (clone.venv / ".ros").read_text() == "none\n"


def test_a_forgotten_source_line_costs_no_venv(clone):
    clone.make_venv("jazzy in /somewhere")
    code, said = clone.run(MAKE, "build")
    assert code == 2 and "made for jazzy in /somewhere" in said and "make clean" in said
    assert (clone.packages / "pip").is_symlink()


def test_nor_does_it_cost_a_venv_from_before_the_record(clone):
    clone.make_venv()
    (clone.venv / ".ros").rename(clone.venv / ".done-run")
    (clone.venv / "pyvenv.cfg").write_text((clone.venv / "pyvenv.cfg").read_text().replace("= false", "= true"))
    code, said = clone.run("scripts/make_venv")
    assert code == 1 and "no ROS is sourced now" in said and not (clone.venv / ".ros").exists()


def test_a_venv_of_the_users_own_is_never_removed(clone):
    clone.make_venv()
    (clone.venv / ".ros").unlink()
    lose_pip(clone)
    (clone.packages / "mine-1.0.dist-info").mkdir()
    code, said = clone.run("scripts/make_venv")
    assert code == 1 and "Move it away" in said and (clone.packages / "mine-1.0.dist-info").is_dir()


def test_a_python_that_cannot_import_the_sourced_rclpy_is_refused(clone):
    clone.source_ros("jazzy")
    code, said = clone.run("scripts/make_venv", PYTHONPATH="")
    assert code == 1 and "imports its rclpy" in said and not clone.venv.exists()


def lose_pip(clone):
    (clone.packages / "pip").unlink()


def lose_python(clone):
    (clone.venv / "bin/python").unlink()
    (clone.venv / "bin/python").symlink_to("removed")


def move(clone):
    clone.folder = clone.folder.rename(clone.folder.with_name("moved"))
    clone.venv = clone.folder / ".venv"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lose_pip, "half made"),
        (lose_python, "lost its Python"),
        (move, "was moved"),
        (lambda clone: clone.source_ros("jazzy"), "changed from none to jazzy in "),
    ],
)
def test_an_unfit_venv_is_made_again_and_filled_again(clone, change, reason):
    clone.make_venv()
    (clone.venv / ".done-run").touch()
    (clone.folder / ".workspace").mkdir()
    change(clone)
    # Installing pip takes seconds, so this venv gets none, and the set-up ends at its first use of it.
    quick = clone.folder.parent / "quick"
    quick.mkdir()
    (quick / "sitecustomize.py").write_text("import venv\nvenv.EnvBuilder._setup_pip = lambda *_: None\n")
    _, said = clone.run(MAKE, "venv", PYTHONPATH=f"{quick}:{clone.environment.get('PYTHONPATH', quick)}")
    assert reason in said and "Installing Python packages" in said
    assert not (clone.folder / ".workspace").exists()
    sees_ros = "include-system-site-packages = true" in (clone.venv / "pyvenv.cfg").read_text()
    assert sees_ros == ("ROS_DISTRO" in clone.environment)
