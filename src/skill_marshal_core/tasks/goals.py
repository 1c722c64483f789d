"""The success of robosuite's own environments, as predicates on their features, for `init` to write.

Stack and TwoArmHandover judge by contacts, and PickPlaceSingle and NutAssemblySingle by an object that each episode
picks, so no predicate can say theirs.
"""

from __future__ import annotations

import math
import re

from skill_marshal_core.tasks.predicates import compile_predicate
from skill_marshal_core.tasks.rules.nut_assembly import TABLE_TOP
from skill_marshal_core.tasks.rules.place import BIN_Z, HALF_X, HALF_Y, PickPlaceMulti
from skill_marshal_core.tasks.spec import Task

_GOALS = {
    "Door": "hinge_qpos > 0.3",
    "Lift": "cube_pos[2] > 0.84",
    "TwoArmLift": "pot_pos[2] > 0.97",
    "TwoArmPegInHole": "d < 0.06 and -0.12 <= t <= 0.14 and angle > 0.95",
    "ToolHang": "frame_is_assembled > 0.5 and tool_on_frame > 0.5",
    "TwoArmTransport": "payload_in_target_bin > 0.5 and trash_in_trash_bin > 0.5",
    "Wipe": "proportion_wiped >= 1",
}
Boxes = dict[str, tuple[tuple[float | None, float], ...]]
"""For each object, the least and the greatest of its x, y and z."""
_BINS: Boxes = {
    name: ((x - HALF_X, x + HALF_X), (y - HALF_Y, y + HALF_Y), (BIN_Z, BIN_Z + 0.1))
    for name, (x, y) in zip(PickPlaceMulti.objects, PickPlaceMulti.targets, strict=True)
}
_PEGS: Boxes = {
    name: ((0.23 - 0.03, 0.23 + 0.03), (y - 0.03, y + 0.03), (None, TABLE_TOP + 0.05))
    for name, y in (("SquareNut", 0.1), ("RoundNut", -0.1))
}
_PLACES: dict[str, Boxes] = {
    "PickPlace": _BINS,
    **{f"PickPlace{name}": {name: box} for name, box in _BINS.items()},
    "NutAssembly": _PEGS,
    **{f"NutAssembly{name.removesuffix('Nut')}": {name: box} for name, box in _PEGS.items()},
}
"""For each environment, the box in which each of its objects must be let go."""
_LET_GO = math.atanh(0.4) / 10
"""The distance from every hand, in metres, at which robosuite counts an object as let go."""


def known_goal(task: Task) -> str:
    """The `goal` of a task in one of robosuite's own environments with no options, or an empty text."""
    hands = [name for name in task.features if re.fullmatch(r"robot0_(right_|left_)?eef_pos", name)]
    terms = [_GOALS[task.environment]] if task.environment in _GOALS else []
    for name, box in _PLACES.get(task.environment, {}).items():
        for axis, (low, high) in enumerate(box):
            terms.append(("" if low is None else f"{low:.6g} < ") + f"{name}_pos[{axis}] < {high:.6g}")
        terms += [f"norm({name}_pos - {hand}) > {_LET_GO:.8g}" for hand in hands]
    goal = " and ".join(terms)
    try:
        compile_predicate(goal, task.layout)
    except ValueError:
        return ""
    return "" if task.options else goal
