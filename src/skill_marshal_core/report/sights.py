"""What the skills of each arm saw on the seeds that flipped, found by running those episodes again."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.errors import MarshalError
from skill_marshal_core.evaluation.evidence import Arm, Comparison
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.sim.engines import require_simulator

if TYPE_CHECKING:
    from skill_marshal_core.sim.film import Shot

_PICTURES = 8
"""In one strip."""
_LARGEST_SIDE = 256


class Picture(NamedTuple):
    """One image that a skill read. `source` is a PNG, as a `data:` address."""

    step: int
    phase: str
    source: str


class Strip(NamedTuple):
    """Some of the images of one feature in one episode.

    Attributes:
        as_recorded: Whether this run of the episode ended as the verdict's did.
    """

    seed: int
    arm: str
    feature: str
    success: bool
    as_recorded: bool
    pictures: list[Picture]


class Sights(NamedTuple):
    """The strips of one comparison, and why there are no more, if something stood in the way."""

    strips: list[Strip]
    obstacle: str = ""


def sights_of(comparison: Comparison, objects: ObjectStore, most: int) -> Sights:
    """Runs the first `most` lost seeds again, and as many gained ones, on each arm that reads images."""
    arms = [each for each in titled_arms(comparison) if each[1].composition.task.images]
    seeds, strips = [*comparison.lost[:most], *comparison.gained[:most]], list[Strip]()
    try:
        programs = [(title, arm, arm.lineup.load(objects)) for title, arm in arms if seeds]
        programs = [each for each in programs if each[2].images_read]
        if any(planner.shared for *_, program in programs for planner in program.planners):
            return Sights([], "a policy server may be driving a robot, so only 'replay' asks it again")
        for seed in seeds:
            for title, arm, program in programs:
                strips += _strips(comparison, seed, title, arm, program)
    except MarshalError as error:
        return Sights(strips, error.message)
    return Sights(strips)


def titled_arms(comparison: Comparison) -> list[tuple[str, Arm]]:
    return [(comparison.against, comparison.reference), ("candidate", comparison.candidate)]


def ends_as_recorded(comparison: Comparison, arm: Arm, seed: int, success: bool) -> bool:
    """Whether `success` is the outcome that `arm` had on `seed`, if that is one of the comparison's."""
    return seed not in comparison.seeds or success == (arm.outcomes[comparison.seeds.index(seed)] == "1")


def as_seen(program: Program, shot: Shot) -> np.ndarray:
    """An image that a skill read, the way up that its network was given it."""
    phases = program.composition.phases
    flipped = program.ecms[phases[shot.phase % len(phases)].skill].contract.image_flip
    return shot.pixels[::-1] if flipped else shot.pixels


def _strips(comparison: Comparison, seed: int, title: str, arm: Arm, program: Program) -> Iterator[Strip]:
    require_simulator()
    from skill_marshal_core.sim.film import record

    filmed = record(program, seed, comparison.engine)
    read, success = filmed.read, filmed.success
    phases = program.composition.phases
    for feature, shots in read.items():
        chosen = (shots[at] for at in np.unique(np.linspace(0, len(shots) - 1, _PICTURES).round().astype(int)))
        pictures = [Picture(s.step, phases[s.phase % len(phases)].name, _png(as_seen(program, s))) for s in chosen]
        yield Strip(seed, title, feature, success, ends_as_recorded(comparison, arm, seed, success), pictures)


def _png(pixels: np.ndarray) -> str:
    picture, stream = Image.fromarray(pixels), io.BytesIO()
    picture.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    picture.save(stream, "PNG")
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"
