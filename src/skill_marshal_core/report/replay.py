"""Runs one seed again and films it: that of a probe, or of a verdict with the old and the new version side by side."""

from __future__ import annotations

import io
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from skill_marshal_core.composition.failures import Failure
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.evidence import Evidence, failures_of
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Decision
from skill_marshal_core.report.output import save
from skill_marshal_core.report.sights import as_seen, ends_as_recorded, titled_arms
from skill_marshal_core.sim.engines import require_simulator

if TYPE_CHECKING:
    from skill_marshal_core.sim.film import Shot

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
    objects: ObjectStore,
    decision: Decision,
    number: int,
    seed: int | None,
    path: Path | None,
    height: int,
    camera: str = "",
) -> Replay:
    """Films one seed of a decision's comparison, and saves it as a GIF. Under each side is what its skills saw.

    Args:
        number: Which comparison, counted from 1.
        seed: By default the first that the candidate lost, else the first that it gained, else the first of all.
        path: By default a file in the working folder, named after the decision and the seed.
        height: The film's height in pixels.
        camera: One of the scene's, in place of the close view.
    """
    comparisons = Evidence.model_validate(decision.evidence).comparisons
    if number > len(comparisons):
        raise MarshalError(
            Code.BAD_PARAMETER, f"decision {decision.id} has {len(comparisons)} comparisons, not {number}"
        )
    comparison = comparisons[number - 1]
    seed = [*comparison.lost, *comparison.gained, *comparison.seeds][0] if seed is None else seed
    programs = {title: arm.lineup.load(objects) for title, arm in titled_arms(comparison)}
    path = path or Path(f"{decision.id}-{seed}.gif")
    failures = film_programs(programs, seed, comparison.engine, path, height, camera)
    for (title, arm), failure in zip(titled_arms(comparison), failures, strict=True):
        if not ends_as_recorded(comparison, arm, seed, failure is None):
            _LOG.warning("the %s ends otherwise than recorded; the record is from a GPU or from other software", title)
    return Replay(str(path), seed, *("failure" if failure else "success" for failure in failures))


def film_programs(
    programs: Mapping[str, Program], seed: int, engine: str, path: Path, height: int, camera: str
) -> list[Failure | None]:
    """Saves a GIF with the `programs` side by side under their titles, and returns how each failed, if it did."""
    require_simulator()
    from skill_marshal_core.sim.film import record_together

    sides, failures = [], []
    features = sorted({name for program in programs.values() for name in program.images_read})
    recordings = record_together(list(programs.values()), seed, engine, height, _STRIDE, camera)
    for (title, program), (shots, read, episode) in zip(programs.items(), recordings, strict=True):
        failures.append(failure := next(iter(failures_of(program.composition, episode)), None))
        names = [phase.name for phase in program.composition.phases]
        captions = [f"{title}, step {shot.step}: {names[shot.phase % len(names)]}" for shot in shots]
        captions[-1] = f"{title}, step {shots[-1].step}: {f'failure in {failure.phase}' if failure else 'success'}"
        sides.append(
            [
                np.vstack([_captioned(shot.pixels, caption), *_last_read(program, read, features, shot)])
                for shot, caption in zip(shots, captions, strict=True)
            ]
        )
    count, stream = max(map(len, sides)), io.BytesIO()
    pictures = [Image.fromarray(np.hstack([side[min(i, len(side) - 1)] for side in sides])) for i in range(count)]
    durations = [1000 * _STRIDE // program.task.rate] * (count - 1) + [_LAST_PICTURE_MS]
    pictures[0].save(stream, "GIF", save_all=True, append_images=pictures[1:], duration=durations, loop=0)
    save(path, stream.getvalue())
    return failures


def _last_read(program: Program, read: dict[str, list[Shot]], features: list[str], shot: Shot) -> list[np.ndarray]:
    """A panel to go under `shot` for each of the `features`, with the image that a skill had last read by then."""
    (height, width, _), panels = shot.pixels.shape, []
    size = (width, 2 * height // 3)
    for feature in features:
        if past := [each for each in read.get(feature, ()) if each.step <= shot.step]:
            picture, caption = Image.fromarray(as_seen(program, past[-1])), f"{feature}, read at step {past[-1].step}"
            picture = ImageOps.pad(picture, (width, size[1] - _band(height)), Image.Resampling.NEAREST)
        else:
            picture, caption = Image.new("RGB", size), f"{feature}, not read"
        panel = Image.new("RGB", size)
        panel.paste(picture, (0, _band(height)))
        panels.append(_captioned(np.asarray(panel), caption, height))
    return panels


def _letters(height: int) -> int:
    return max(height // 20, 9)


def _band(height: int) -> int:
    return int(1.7 * _letters(height))


def _captioned(pixels: np.ndarray, caption: str, height: int = 0) -> np.ndarray:
    """Writes across the top, in letters to suit a film of `height`, which is by default that of `pixels`."""
    picture, height = Image.fromarray(pixels), height or len(pixels)
    draw, size = ImageDraw.Draw(picture), _letters(height)
    draw.rectangle((0, 0, picture.width, _band(height)), fill="#1d232a")
    draw.text((size / 2, size / 4), caption, fill="white", font=ImageFont.load_default(size))
    return np.asarray(picture)
