"""Draws the images that a skill's network will see, for `import --preview`."""

from __future__ import annotations

import io
from typing import cast

import numpy as np
from PIL import Image

from skill_marshal_core.ecm.contract import Contract
from skill_marshal_core.sim.rollout import CameraWorld
from skill_marshal_core.sim.worlds import open_world
from skill_marshal_core.tasks.spec import Task


def preview(task: Task, contract: Contract) -> bytes:
    """A PNG of the contract's images at the start of seed 0: side by side, and the way up that its network gets."""
    world = cast(CameraWorld, open_world(task, "auto"))
    world.reset(np.zeros(1, np.int64))
    pictures = [world.images(name, np.zeros(1, int))[0] for name in contract.image_features]
    height = max(map(len, pictures))
    turned = [picture[::-1] if contract.image_flip else picture for picture in pictures]
    sheet = np.hstack([np.pad(picture, ((0, height - len(picture)), (0, 0), (0, 0))) for picture in turned])
    Image.fromarray(sheet).save(content := io.BytesIO(), "PNG")
    return content.getvalue()
