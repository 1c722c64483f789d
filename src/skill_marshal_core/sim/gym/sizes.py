"""Says what an environment offers in a task's own keys, and holds a task to that."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.tasks.spec import Task


class Sizes(NamedTuple):
    """The keys of a task that its environment can fill in."""

    action_size: int
    features: dict[str, int]
    image_features: dict[str, list[int]]
    action_min: tuple[float | None, ...]
    action_max: tuple[float | None, ...]
    rate: int


def sizes_of(described: dict[str, Any]) -> Sizes:
    """Reads what `Instances.describe` gave. A limit keeps the seven digits that float32 holds."""
    low, high = (tuple(map(_limit, described[end])) for end in ("low", "high"))
    rate = min(max(round(described["rate"]), 1), 500) if described["rate"] else Task.model_fields["rate"].default
    return Sizes(len(low), described["features"], described["images"], low, high, rate)


def _limit(value: float | None) -> float | None:
    return None if value is None or math.isinf(value) or abs(value) > 1e38 else float(f"{value:.7g}")


def check_sizes(task: Task, described: dict[str, Any]) -> None:
    """Refuses a task that lists a feature, a size or a range of actions that its environment does not have."""
    found = sizes_of(described)

    def refuse(cause: str) -> MarshalError:
        return MarshalError(Code.BAD_CONFIG, f"task '{task.name}': {cause}")

    terms: list[tuple[str, object, object]] = [
        ("action_size", task.action_size, found.action_size),
        ("action_min", list(map(_limit, task.action_min)), list(found.action_min)),
        ("action_max", list(map(_limit, task.action_max)), list(found.action_max)),
    ]
    images = {name: list(camera.size) for name, camera in task.images.items()}
    for kind, listed, offered in (("feature", task.features, found.features), ("image", images, found.image_features)):
        for name, size in listed.items():
            if name not in offered:
                raise refuse(unknown(kind, name, offered))
            terms.append((f"the size of '{name}'", size, offered[name]))
    for term, stated, actual in terms:
        if stated != actual:
            raise refuse(f"{term} is {stated}, but {task.environment} has {actual}; delete it, and it is found again")
