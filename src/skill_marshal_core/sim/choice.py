"""Decides which engine runs a task, and in which kind of world. Simulators are imported only when it is asked."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Literal, NamedTuple

from skill_marshal_core.sim.engine import physical
from skill_marshal_core.tasks.simulators import SIMULATORS
from skill_marshal_core.tasks.spec import Task

_ASKED = "it was asked for"
_LOG = logging.getLogger("skill_marshal.sim")


class Decision(NamedTuple):
    """How a task is to run.

    Attributes:
        world: `stock` is robosuite alone, `hosted` is robosuite with its substeps in the compiled kernel, and
            `batched` needs no robosuite. `native` has the last two, and `warp` the last. Any other
            simulator has one world, `stock`, and one engine.
        reason: One clause on why it is this engine.
    """

    engine: str
    world: Literal["stock", "hosted", "batched"]
    reason: str


class GpuOffer(NamedTuple):
    """Whether a GPU is ready for a probe and would finish it first, and one clause on why."""

    worthwhile: bool
    reason: str


def decide(name: str, task: Task, ask_gpu: Callable[[], GpuOffer] | None = None) -> Decision:
    """The engine called `name` if it runs `task` exactly, or else the fastest that does.

    A task that is not batched takes a short trial against `stock`, once in each process.

    Args:
        name: An `EngineName`.
        ask_gpu: Called only under `auto`, for a task that `warp` can run. Without it, `auto` stays on the CPU.
    """
    if only := SIMULATORS[task.simulator].engine:
        return Decision(only, "stock", f"its simulator is {task.simulator}")
    if name not in ("stock", "native", "warp"):
        name = "auto"
    if name == "stock":
        return Decision("stock", "stock", _ASKED)
    from skill_marshal_core.sim.scene.store import unsupported

    if unbatched := unsupported(task):
        from skill_marshal_core.sim.hosted.trial import why_not_hosted

        if obstacle := why_not_hosted(physical(task)):
            return Decision("stock", "stock", obstacle)
        return Decision("native", "hosted", f"robosuite hosts the kernel, which is slower than a batch, as {unbatched}")
    if task.cameras and name != "native":
        return Decision("native", "batched", "it has cameras, and warp's ray tracer does not give robosuite's pixels")
    if name != "auto":
        return Decision("warp" if name == "warp" else "native", "batched", _ASKED)
    offer = ask_gpu() if ask_gpu else GpuOffer(False, "no GPU was offered")
    return Decision("warp" if offer.worthwhile else "native", "batched", offer.reason)


def with_reward(task: Task, purpose: str) -> Task:
    """`task` in a form that has robosuite's shaped reward on every engine. A matched task loses its `goal` for that.

    Args:
        purpose: What needs the reward, for the log.
    """
    if not task.goal or SIMULATORS[task.simulator].engine:
        return task
    from skill_marshal_core.sim.scene.store import why_not_shipped

    if why_not_shipped(task) is None:
        return task
    _LOG.info("%s needs robosuite's shaped reward, so %s is not batched, and runs without its goal", purpose, task.name)
    return task.changed(goal="")
