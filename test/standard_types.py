"""Builds the types that the bridge uses from packages that have no wheels, where those are missing.

A type with the same package, name and fields is the same on the wire.
"""

import ctypes
import importlib.util
import os
import subprocess
import sys

from skill_marshal_core.files import cache_folder
from skill_marshal_core.schema import digest_of

_STATE = "float64 position\nfloat64 effort\nbool stalled\nbool reached_goal\n"
_PARALLEL = "sensor_msgs/JointState state\n"
_OUTCOME = "---\nbool success\nstring error\n---\nfloat64 current_width\n"
_PACKAGES = {
    "tf2_msgs": ("geometry_msgs", {"msg/TFMessage.msg": "geometry_msgs/TransformStamped[] transforms\n"}),
    "control_msgs": (
        "action_msgs sensor_msgs",
        {
            "msg/GripperCommand.msg": "float64 position\nfloat64 max_effort\n",
            "action/GripperCommand.action": f"GripperCommand command\n---\n{_STATE}---\n{_STATE}",
            "action/ParallelGripperCommand.action": (
                f"sensor_msgs/JointState command\n---\n{_PARALLEL}bool stalled\nbool reached_goal\n---\n{_PARALLEL}"
            ),
        },
    ),
    "franka_msgs": (
        "action_msgs",
        {
            "msg/GraspEpsilon.msg": "float64 inner 0.005\nfloat64 outer 0.005\n",
            "action/Grasp.action": f"float64 width\nGraspEpsilon epsilon\nfloat64 speed\nfloat64 force\n{_OUTCOME}",
            "action/Move.action": f"float64 width\nfloat64 speed\n{_OUTCOME}",
        },
    ),
}
_MANIFEST = """<package format="3"><name>{name}</name><version>0.0.0</version><description>For tests.</description>
<maintainer email="tests@skill-marshal.example">tests</maintainer><license>Apache-2.0</license>
<member_of_group>rosidl_interface_packages</member_of_group></package>
"""
_CMAKE = """cmake_minimum_required(VERSION 3.16)
project({name})
foreach(package ament_cmake rosidl_default_generators {needs})
  find_package(${{package}} REQUIRED)
endforeach()
# Only what Python needs.
list(FILTER AMENT_EXTENSIONS_rosidl_generate_idl_interfaces EXCLUDE REGEX "_cpp:")
macro(rosidl_generator_py_get_typesupports result)
  set(${{result}} rosidl_typesupport_c)
endmacro()
rosidl_generate_interfaces({name} {files} DEPENDENCIES {needs})
"""


def provide():
    """Makes these packages importable, here and in the processes that this one starts."""
    for name in _PACKAGES:
        if importlib.util.find_spec(name) is None:
            folder = cache_folder() / "test_types" / digest_of([name, sys.prefix, _PACKAGES[name], _CMAKE])[:12]
            if not (folder / "done").exists():
                _build(name, folder)
            modules = str(folder / "build" / "rosidl_generator_py")
            sys.path.append(modules)
            for variable, entry in (("PYTHONPATH", modules), ("LD_LIBRARY_PATH", str(folder / "build"))):
                os.environ[variable] = os.pathsep.join(filter(None, [os.environ.get(variable), entry]))
            # This process has read LD_LIBRARY_PATH already.
            for library in (folder / "build").glob("lib*_typesupport_*_c.so"):
                ctypes.CDLL(str(library))


def _build(name, folder):
    needs, files = _PACKAGES[name]
    texts = {"package.xml": _MANIFEST, "CMakeLists.txt": _CMAKE, **files}
    for path, text in texts.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text.format(name=name, needs=needs, files=" ".join(files)))
    configure = ["-S", ".", "-B", "build", "-Wno-dev", f"-DPython3_EXECUTABLE={sys.executable}"]
    subprocess.run(["cmake", *configure, f"-DCMAKE_PREFIX_PATH={sys.prefix}"], cwd=folder, check=True)
    subprocess.run(["cmake", "--build", "build", "--target", f"{name}_s__rosidl_typesupport_c"], cwd=folder, check=True)
    (folder / "done").touch()
