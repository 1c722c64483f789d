"""Saves and loads the state of an unfinished training run."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import torch

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import write_file
from skill_marshal_core.schema import digest_of


class Checkpoint:
    """A file that holds tensors and plain data, with torch's random state, for the one run that `terms` describe."""

    def __init__(self, path: Path | None, terms: object) -> None:
        """Prepares to keep the state at `path`. With no `path`, nothing is kept."""
        self._path, self._key = path, digest_of(terms)

    def load(self) -> dict[str, Any] | None:
        """The state last saved, if any. The random state goes back to what it was then."""
        if self._path is None or not self._path.exists():
            return None
        try:
            saved = torch.load(self._path, map_location="cpu", weights_only=True)
            key, random, state = saved["key"], saved["random"], dict(saved["state"])
        except Exception as error:  # torch raises a different kind for each way in which a file can be damaged.
            raise MarshalError(
                Code.BAD_FILE, f"{self._path} is no checkpoint ({type(error).__name__}); delete it to start again"
            ) from None
        if key != self._key:
            raise MarshalError(
                Code.ALREADY_EXISTS,
                f"{self._path} is the checkpoint of a run with other settings; repeat those to resume it, "
                "or delete it to start again",
            )
        torch.set_rng_state(random)
        return state

    def save(self, **state: Any) -> None:
        if self._path is not None:
            content = io.BytesIO()
            torch.save({"key": self._key, "random": torch.get_rng_state(), "state": state}, content)
            write_file(self._path, content.getvalue())
