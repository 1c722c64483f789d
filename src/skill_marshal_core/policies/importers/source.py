"""What the importers are given, and what they hand back."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np

from skill_marshal_core.ecm.camera import Camera
from skill_marshal_core.ecm.contract import Activation, Output
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.ecm.wiring import Fill
from skill_marshal_core.errors import BadArgumentError, Code, MarshalError

HistoryOrder = Literal["step", "term"]
HISTORY_OPTIONS = ("history", "history_fill", "history_order")


@dataclass(frozen=True)
class Options:
    """The user's import options, which supply what a policy's file does not say.

    Each is a flag of `skill-marshal import`, described in docs/policies.md.
    """

    normalise: Path | None = None
    no_normalise: bool = False
    rescale_actions: bool = False
    key: str | None = None
    activation: Activation | None = None
    output_activation: Output | None = None
    history: int | None = None
    history_fill: Fill | None = None
    chunk: int | None = None
    state: tuple[str, ...] = ()
    action_output: str | None = None
    history_order: HistoryOrder | None = None
    input: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    image_flip: bool = False
    image_mean: tuple[float, ...] = ()
    image_std: tuple[float, ...] = ()
    prompt: str | None = None
    delay: int | None = None

    @property
    def settles_normalisation(self) -> bool:
        """Whether the user has said how observations were normalised, or that they were not."""
        return bool(self.normalise or self.no_normalise)

    def allow_only(self, kind: str, *names: str) -> None:
        """Refuses an option that would be ignored for this `kind` of file."""
        if self.normalise and self.no_normalise:
            raise BadArgumentError("give --normalise or --no-normalise, not both")
        for option in fields(self):
            if getattr(self, option.name) and option.name not in ("normalise", "no_normalise", *names):
                where = " for a task whose actions lie in [-1, 1]" if option.name == "rescale_actions" else ""
                raise BadArgumentError(f"--{option.name.replace('_', '-')} does not apply to {kind}{where}")


@dataclass(frozen=True)
class Request:
    """One policy to import.

    Attributes:
        content: The bytes of its file. They are empty for a source that is no single file.
        features: The size of each state feature that the policy reads, in its order.
        action_range: The least and greatest actions of a task whose actions go beyond [-1, 1], or else None.
        images: The camera behind each image feature that it reads.
        listed: Its features of both kinds, as the user ordered them. By default the images come last.
        source: What the user typed, which a `path` would spoil if it is an address.
    """

    path: Path
    content: bytes = field(repr=False)
    features: Mapping[str, int]
    action_size: int
    options: Options
    action_range: tuple[np.ndarray, np.ndarray] | None = None
    images: Mapping[str, Camera] = field(default_factory=dict)
    listed: tuple[str, ...] = ()
    source: str = ""

    @property
    def names(self) -> tuple[str, ...]:
        """Every feature that the policy reads, images included."""
        return self.listed or (*self.features, *self.images)

    @property
    def format_4_terms(self) -> dict[str, Any]:
        """What the options and the images add to a contract, with the format that it then needs. It may be empty."""
        images = {name: camera.model_dump(mode="json") for name, camera in self.images.items()}
        terms = {"images": images, "image_flip": self.options.image_flip, "delay": self.options.delay}
        used = {key: value for key, value in terms.items() if value}
        return {"format": 4, **used} if used else {}

    @property
    def width(self) -> int:
        """The number of values in one observation."""
        return sum(self.features.values())

    @property
    def stacked_width(self) -> int:
        """The number of values in as many observations as `--history` gives."""
        return self.width * (self.options.history or 1)

    def refusal(self, cause: str, code: Code = Code.BAD_FILE) -> MarshalError:
        """The error to raise when this file cannot be imported because of `cause`."""
        return MarshalError(code, f"{self.source or self.path} cannot be imported: {cause}")

    def check_sizes(self, inputs: int, actions: int, hint: str = "") -> None:
        """Refuses a network whose inputs do not match the features, or whose actions do not match the task."""
        if inputs != self.stacked_width:
            sizes = ", ".join(f"{name} {size}" for name, size in self.features.items())
            steps = f"{self.options.history} x " if self.options.history else ""
            if inputs and inputs % self.width == 0:
                hint += f"; if it reads several steps at once, pass --history {inputs // self.width}"
            cause = f"it takes {inputs} inputs, but the features give {steps}{self.width} ({sizes}){hint}"
            raise self.refusal(cause, Code.CONTRACT_MISMATCH)
        if actions != self.action_size:
            cause = f"it gives {actions} actions, but the task takes {self.action_size}"
            raise self.refusal(cause, Code.CONTRACT_MISMATCH)


@dataclass(frozen=True)
class Source:
    """A policy from another library, read into an ECM's header and tensors.

    Attributes:
        header: The keys of the contract that the file settles.
        reference: The policy as its own library runs it: the normalised observations of one phase (steps, inputs)
            give its actions (steps, actions).
        notes: What was assumed, for the user to check.
        inputs: The features of each named input or `Dict` key, in the order that the ECM reads them. It is empty
            where the policy reads one nameless vector.
        statistics: The `input_*` vectors of a normaliser that the file holds.
    """

    kind: str
    header: dict[str, Any]
    tensors: dict[str, np.ndarray]
    reference: Callable[[np.ndarray], np.ndarray]
    notes: list[str]
    inputs: dict[str, list[str]] = field(default_factory=dict)
    statistics: dict[str, np.ndarray] = field(default_factory=dict)


class Imported(NamedTuple):
    """The result of an import: the ECM, the kind of source that it came from, and notes for the user.

    Attributes:
        difference: The largest between the ECM's actions and the source's, over `samples` steps, or None if they
            were not compared. For an action past 1 it is relative.
        files: Where each of the contract's `files` lies now. They are copied beside the ECM.
    """

    ecm: Ecm
    kind: str
    difference: float | None
    notes: list[str]
    samples: int = 0
    files: Mapping[str, Path] = MappingProxyType({})


def require(module: str, package: str) -> Any:
    """Imports an optional module, or raises a `MarshalError` that says to install `package`."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        cause = f"importing this file needs {package} ({error}); install: pip install '{package}'"
        raise MarshalError(Code.UNAVAILABLE, cause) from None
