"""The failure of a library's disk, which is no fault of the request that met it."""

from __future__ import annotations

from skill_marshal_core.errors import Code, MarshalError


class StorageError(MarshalError):
    """The disk is full, read-only or failing. Nothing of the write was kept, and it may be tried again."""

    def __init__(self, message: str) -> None:
        super().__init__(Code.LIBRARY_DAMAGED, message)
        self.args = (message,)
