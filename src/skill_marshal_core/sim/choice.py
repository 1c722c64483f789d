"""Decides which engine runs a task, and in which kind of world. Simulators are imported only when it is asked."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

from skill_marshal_core.sim.engine import physical
from skill_marshal_core.tasks.spec import Task

_ASKED = "it was asked for"


class Decision(NamedTuple):
    """How a task is to run.

    Attributes:
        world: `stock` is robosuite alone, `hosted` is robosuite with its substeps in the compiled kernel, and
            `batched` needs no robosuite. `native` has the last two, and `warp` the last.
        reason: One clause on why it is this engine.
    """

    engine: Literal["stock", "native", "warp"]
    world: Literal["stock", "hosted", "batched"]
    reason: str


class GpuOffer(NamedTuple):
    """Whether a GPU is ready for a probe and would finish it first, and one clause on why."""

    worthwhile: bool
    reason: str


def decide(name: str, task: Task, ask_gpu: Callable[[], GpuOffer] | None = None) -> Decision:
    """The engine called `name` if it runs `task` exactly, or else the fastest that does.

    A task with no batched rules takes a short trial against `stock`, once in each process.

    Args:
        name: `auto`, `stock`, `native` or `warp`.
        ask_gpu: Called only under `auto`, for a task that `warp` can run. Without it, `auto` stays on the CPU.
    """
    if name == "stock":
        return Decision("stock", "stock", _ASKED)
    from skill_marshal_core.sim.scene.store import unsupported

    if unbatched := unsupported(task):
        from skill_marshal_core.sim.hosted.trial import why_not_hosted

        if obstacle := why_not_hosted(physical(task)):
            return Decision("stock", "stock", obstacle)
        reason = _ASKED if name == "native" else f"robosuite hosts the kernel, as {unbatched}"
        return Decision("native", "hosted", reason)
    if name != "auto":
        return Decision("warp" if name == "warp" else "native", "batched", _ASKED)
    offer = ask_gpu() if ask_gpu else GpuOffer(False, "no GPU was offered")
    return Decision("warp" if offer.worthwhile else "native", "batched", offer.reason)
