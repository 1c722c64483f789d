"""The choice of a renderer, on a machine whose EGL has no driver."""

import ctypes.util
import os
import subprocess
import sys

import pytest

PICTURE = """
import mujoco
from skill_marshal_core.sim.cameras import graphics, painter, view
from skill_marshal_core.sim.stock.compat import load_robosuite

load_robosuite()
model = mujoco.MjModel.from_xml_string('<mujoco><worldbody><geom size=".1" rgba="1 0 0 1"/></worldbody></mujoco>')
mujoco.mj_forward(model, data := mujoco.MjData(model))
seen = view.View(view.Assets(model), "", (24, 32), mujoco.MjvOption())
seen.aim([0, 0, 0], 1)
seen.take(data)
print(graphics.backend(), painter.paint(seen)[12, 16].argmax(), painter.paint(seen).max() > 50)
"""


def without_egl(*arguments, **variables):
    environment = {key: value for key, value in os.environ.items() if key not in ("MUJOCO_GL", "PYOPENGL_PLATFORM")}
    environment |= {"__EGL_VENDOR_LIBRARY_FILENAMES": os.devnull, **variables}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False)


@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="OSMesa is not installed")
def test_osmesa_draws_in_its_place_and_ends_quietly():
    drawn = without_egl("-c", PICTURE)
    assert (drawn.stdout, drawn.returncode) == ("osmesa 0 True\n", 0), drawn.stderr
    assert "Traceback" not in drawn.stderr


def test_doctor_names_the_package_if_egl_is_asked_for():
    assert "libegl-mesa0" in without_egl("-m", "skill_marshal_core", "doctor", MUJOCO_GL="egl").stdout
