"""Opens OpenGL with no display, and names the renderer behind it."""

from __future__ import annotations

import atexit
import functools
import importlib
import os
import subprocess
import sys
from typing import Any

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.tasks.spec import Task

PACKAGES = {"egl": "libegl1 libegl-mesa0", "osmesa": "libosmesa6"}
"""MuJoCo's backends that need no display, the best first, each with its packages on Debian and Ubuntu."""
_NAMES = {"egl": "EGL", "osmesa": "OSMesa"}
_PLATFORM = "PYOPENGL_PLATFORM"
_TRIAL = """
try:
    from mujoco.{} import GLContext
    from OpenGL import GL
    context = GLContext(1, 1)
    context.make_current()
    print(GL.glGetString(GL.GL_RENDERER).decode() + ", OpenGL " + GL.glGetString(GL.GL_VERSION).decode())
    context.free()
except Exception as error:
    print(type(error).__name__ + ":", *str(error).split())
    raise SystemExit(1)
"""


class NoRendererError(MarshalError):
    """No backend works. `causes` says how each failed, and `remedy` what to install."""

    def __init__(self, causes: str, remedy: str) -> None:
        super().__init__(Code.UNAVAILABLE, f"nothing can render here; {remedy} ({causes})")
        self.causes, self.remedy, self.args = causes, remedy, (causes, remedy)


def renderer_of(task: Task) -> dict[str, str]:
    """What to add to the software behind a task's episodes: the `renderer` if it has cameras, and else nothing."""
    return {"renderer": renderer()} if task.cameras else {}


def renderer() -> str:
    """The backend, device and driver that draw in this process. Two renderers may give different pixels.

    Raises:
        NoRendererError: There is none.
    """
    return _choose()[1]


def backend() -> str:
    """The backend of `renderer`, as `MUJOCO_GL` names it."""
    return _choose()[0]


def open_context() -> Any:
    """A new OpenGL context, which is current on the calling thread and lasts as long as the process."""
    context = importlib.import_module(f"mujoco.{backend()}").GLContext(1, 1)
    context.make_current()
    atexit.register(context.free)  # MuJoCo cannot free it once Python has begun to empty its modules.
    return context


@functools.cache
def _choose() -> tuple[str, str]:
    """The first backend that works, or the one that the user has chosen, with its description.

    Each is tried in another process. Once EGL's library is loaded MuJoCo draws through it, even if it has no driver.
    """
    chosen = [os.environ.get(variable, "").lower().strip() for variable in (_PLATFORM, "MUJOCO_GL")]
    backends, causes = [name for name in chosen if name in PACKAGES][:1] or list(PACKAGES), []
    for kind in backends:
        command = [sys.executable, "-P", "-c", _TRIAL.format(kind)]
        trial = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
        said = trial.stdout.strip().rpartition("\n")[2]
        if not trial.returncode:
            return kind, f"{_NAMES[kind]} on {said}"
        causes.append(f"{_NAMES[kind]}: {said or f'its trial ended with status {trial.returncode}'}")
    remedy = " or ".join(f"'sudo apt install {PACKAGES[kind]}'" for kind in backends)
    raise NoRendererError("; ".join(causes), f"run {remedy}")
