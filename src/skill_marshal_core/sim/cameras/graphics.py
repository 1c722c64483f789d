"""Opens OpenGL with no display, and names the renderer behind it."""

from __future__ import annotations

import functools
import importlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.tasks.spec import Task

PACKAGES = {"egl": "libegl1 libegl-mesa0", "osmesa": "libosmesa6"}
"""MuJoCo's backends that need no display, the best first, each with its packages on Debian and Ubuntu."""
_NAMES = {"egl": "EGL", "osmesa": "OSMesa"}
_PLATFORM = "PYOPENGL_PLATFORM"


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
    """A new OpenGL context, which is current on the calling thread."""
    return _open(backend())


def _open(kind: str) -> Any:
    context = importlib.import_module(f"mujoco.{kind}").GLContext(1, 1)
    context.make_current()
    return context


@functools.cache
def _choose() -> tuple[str, str]:
    """The first backend that works, or the one that the user has chosen, with its description."""
    chosen = [os.environ.get(variable, "").lower().strip() for variable in (_PLATFORM, "MUJOCO_GL")]
    backends, causes = [name for name in chosen if name in PACKAGES][:1] or list(PACKAGES), []
    for kind in backends:
        loaded, platform = set(sys.modules), os.environ.get(_PLATFORM)
        try:
            # A thread of its own leaves the caller's context, if it has one, as it is.
            with ThreadPoolExecutor(1) as thread:
                return kind, thread.submit(_describe, kind).result()
        except Exception as error:
            causes.append(f"{_NAMES[kind]}: {type(error).__name__}: {' '.join(str(error).split())}")
        # PyOpenGL binds to one backend as it is imported.
        for name in set(sys.modules) - loaded:
            if name.partition(".")[0] == "OpenGL":
                del sys.modules[name]
        if platform is None:
            os.environ.pop(_PLATFORM, None)
    remedy = " or ".join(f"'sudo apt install {PACKAGES[kind]}'" for kind in backends)
    raise NoRendererError("; ".join(causes), f"run {remedy}")


def _describe(kind: str) -> str:
    context, gl = _open(kind), importlib.import_module("OpenGL.GL")
    device, driver = (gl.glGetString(name).decode() for name in (gl.GL_RENDERER, gl.GL_VERSION))
    context.free()
    return f"{_NAMES[kind]} on {device}, OpenGL {driver}"
