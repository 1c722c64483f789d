"""The ranges that features have in simulation. They are recorded there, and carried to the robot as data."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pydantic
import yaml
from pydantic import Field

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.files import shipped
from skill_marshal_core.schema import Document, Name, is_yaml_path, read_yaml, shipped_names, validate


class Range(Document):
    """The lowest and the highest that each value of one feature was seen to be."""

    low: tuple[float, ...] = Field(min_length=1)
    high: tuple[float, ...]

    @pydantic.model_validator(mode="after")
    def _check_order(self) -> Range:
        if len(self.low) != len(self.high) or np.greater(self.low, self.high).any():
            raise ValueError("high must have one value for each of low, and none below it")
        return self


class Ranges(Document):
    """The range of every feature that a composition reads, over `episodes` simulated episodes."""

    task: Name
    episodes: int = Field(ge=1)
    features: dict[str, Range] = Field(min_length=1)

    def check_fits(self, task: str, sizes: Mapping[str, int]) -> None:
        """Refuses a profile that is for another task, or that cannot supply these features."""
        if task != self.task:
            raise MarshalError(Code.BAD_CONFIG, f"the ranges are for the task '{self.task}', not '{task}'")
        for name, seen in self.features.items():
            if sizes.get(name) != len(seen.low):
                has = f"gives it {sizes[name]}" if name in sizes else "lacks it"
                raise MarshalError(
                    Code.BAD_CONFIG, f"the skills read {len(seen.low)} values of '{name}'; the profile {has}"
                )

    def strays(self, features: Mapping[str, np.ndarray], margin: float) -> list[str]:
        """Names each value that is further outside than `margin` times its feature's widest range."""
        found = []
        for name, seen in self.features.items():
            slack = margin * np.subtract(seen.high, seen.low).max()
            for index, (value, low, high) in enumerate(zip(features[name], seen.low, seen.high, strict=True)):
                if not low - slack <= value <= high + slack:
                    found.append(f"{name}[{index}] is {value:.3f}, and {low:.3f} to {high:.3f} in simulation")
        return found

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), default_flow_style=None, sort_keys=False, width=120)


def load_ranges(reference: str) -> Ranges:
    """Ranges from a shipped name or a YAML file's path."""
    if not is_yaml_path(reference):
        if reference not in shipped_names("ranges"):
            cause = unknown("ranges", reference, shipped_names("ranges"))
            raise MarshalError(Code.BAD_CONFIG, f"{cause}, or a YAML file")
        reference = str(shipped("config", "ranges", f"{reference}.yaml"))
    return validate(Ranges, read_yaml(reference), reference)
