"""Runs one seed of a verdict again, and films the old and the new version side by side."""

from __future__ import annotations

import ctypes.util
import io
import logging
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.evidence import Evidence
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Decision
from skill_marshal_core.report.output import save

_STRIDE = 2
"""Control steps from one picture to the next."""
_LAST_PICTURE_MS = 1500

_LOG = logging.getLogger("skill_marshal.replay")


class Replay(NamedTuple):
    """A saved film of one seed. `old` and `new` are the outcomes that it shows."""

    path: str
    seed: int
    old: str
    new: str


def replay_seed(
    objects: ObjectStore, decision: Decision, number: int, seed: int | None, path: Path | None, height: int
) -> Replay:
    """Films one seed of a decision's comparison, and saves it as a GIF.

    Args:
        number: Which comparison, counted from 1.
        seed: By default the first that the candidate lost, else the first that it gained, else the first of all.
        path: By default a file in the working folder, named after the decision and the seed.
        height: The picture's height in pixels.
    """
    comparisons = Evidence.model_validate(decision.evidence).comparisons
    if number > len(comparisons):
        raise MarshalError(
            Code.BAD_PARAMETER, f"decision {decision.id} has {len(comparisons)} comparisons, not {number}"
        )
    comparison = comparisons[number - 1]
    seed = [*comparison.lost, *comparison.gained, *comparison.seeds][0] if seed is None else seed
    _pick_graphics()
    from skill_marshal_core.sim.film import film

    sides, outcomes = [], []
    for title, arm in ((comparison.against, comparison.reference), ("candidate", comparison.candidate)):
        shots, success = film(arm.lineup.load(objects), seed, comparison.engine, height, _STRIDE)
        if seed in comparison.seeds and success != (arm.outcomes[comparison.seeds.index(seed)] == "1"):
            _LOG.warning("the %s ends otherwise than recorded; the record is from a GPU or from other software", title)
        outcomes.append("success" if success else "failure")
        names = [phase.name for phase in arm.composition.phases]
        captions = [f"{title}, step {shot.step}: {names[shot.phase % len(names)]}" for shot in shots]
        captions[-1] = f"{title}, step {shots[-1].step}: {outcomes[-1]}"
        sides.append([_captioned(shot.pixels, caption) for shot, caption in zip(shots, captions, strict=True)])

    count = max(map(len, sides))
    pictures = [Image.fromarray(np.hstack([side[min(i, len(side) - 1)] for side in sides])) for i in range(count)]
    durations = [1000 * _STRIDE // comparison.candidate.composition.task.rate] * (count - 1) + [_LAST_PICTURE_MS]
    stream, path = io.BytesIO(), path or Path(f"{decision.id}-{seed}.gif")
    pictures[0].save(stream, "GIF", save_all=True, append_images=pictures[1:], duration=durations, loop=0)
    save(path, stream.getvalue())
    return Replay(str(path), seed, *outcomes)


def _pick_graphics() -> None:
    """Chooses MuJoCo's OpenGL backend, unless the user has. MuJoCo reads the choice when it is first imported."""
    headless = "osmesa" if ctypes.util.find_library("OSMesa") else "egl" if ctypes.util.find_library("EGL") else "glfw"
    os.environ.setdefault("MUJOCO_GL", "glfw" if os.environ.get("DISPLAY") else headless)


def _captioned(pixels: np.ndarray, caption: str) -> np.ndarray:
    picture, size = Image.fromarray(pixels), max(len(pixels) // 20, 9)
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, 0, picture.width, 1.7 * size), fill="#1d232a")
    draw.text((size / 2, size / 4), caption, fill="white", font=ImageFont.load_default(size))
    return np.asarray(picture)
