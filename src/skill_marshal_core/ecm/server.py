"""What an ECM says of a policy server that speaks openpi's WebSocket protocol."""

from __future__ import annotations

import re
from typing import Annotated, ClassVar

import pydantic
from pydantic import Field

from skill_marshal_core.ecm.external import External

SERVER_KEY = "server"
SAMPLES = 8
"""The number of fixed observations whose answers pin a server."""
LEAST_TOLERANCE, MOST_TOLERANCE = 1e-4, 1e-3
"""Bounds on how far a pinned server's answers may move, as a share of their size. Rounding stays within them."""

_ADDRESS = re.compile(r"(wss?)://([a-z0-9._-]+|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?((?:/[\w.~-]+)*)/?", re.I | re.A)


def full_address(text: str) -> str:
    """A server's address in the one form that is stored and compared, `ws://host:port/path`.

    Raises:
        ValueError: It is none, or holds more, such as a password or a query.
    """
    if not (found := _ADDRESS.fullmatch(text)) or not 0 < int(found[3] or 1) < 1 << 16:
        raise ValueError(f"{text!r:.80} is no server's address; write ws://HOST:PORT")
    scheme, host, port, path = found[1].lower(), found[2].lower(), found[3], found[4]
    return f"{scheme}://{host}:{int(port or (443 if scheme == 'wss' else 80))}{path}"


class Server(External):
    """A policy server, and what it was like when it was imported. The protocol does not identify its weights.

    Attributes:
        prompt: The instruction that goes with each observation.
        metadata: Each entry that it sent on connecting, as JSON or a digest. None stands for one that kept changing.
        answers: Its chunk, flattened, for each fixed observation. There are none if it could not repeat them.
        tolerance: How far those may move before they count as other weights.
    """

    shared: ClassVar[bool] = True

    address: Annotated[str, pydantic.AfterValidator(full_address)]
    prompt: str | None = Field(None, max_length=10_000)
    metadata: dict[str, str | None] = Field(default_factory=dict)
    answers: tuple[tuple[float, ...], ...] = ()
    tolerance: float = Field(LEAST_TOLERANCE, ge=0, le=MOST_TOLERANCE)

    @pydantic.model_validator(mode="after")
    def _check_answers(self) -> Server:
        if self.answers and [len(each) for each in self.answers] != [self.chunk * self.action_size] * SAMPLES:
            raise ValueError(f"'answers' must hold {SAMPLES} chunks of {self.chunk} actions")
        if self.prompt is not None and "prompt" in self.inputs:
            raise ValueError("the input 'prompt' is taken by the instruction")
        return self

    @property
    def pinned(self) -> bool:
        return bool(self.answers)
