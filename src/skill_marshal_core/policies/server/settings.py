"""What this machine's environment says of policy servers. No skill, task or proposal can change it."""

from __future__ import annotations

import os

from pydantic import Field

from skill_marshal_core.ecm.server import full_address
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.schema import Document, validate

SERVERS = "SKILL_MARSHAL_POLICY_SERVERS"


class Limits(Document):
    """The seconds that a server has for one answer, and the most connections that one skill opens to it."""

    timeout: float = Field(20.0, gt=0, le=3600)
    connections: int = Field(8, ge=1, le=256)


def read_limits() -> Limits:
    given = {key: os.environ.get(f"SKILL_MARSHAL_POLICY_{key.upper()}") for key in Limits.model_fields}
    source = "SKILL_MARSHAL_POLICY_TIMEOUT or SKILL_MARSHAL_POLICY_CONNECTIONS"
    return validate(Limits, {key: value for key, value in given.items() if value}, source)


def refuse_unlisted(address: str) -> None:
    """Raises a `MarshalError` unless this machine lists `address`, which is a `full_address`. No name is resolved."""
    entries = filter(None, map(str.strip, os.environ.get(SERVERS, "").split(",")))
    try:
        listed = [full_address(entry if "://" in entry else f"ws://{entry}") for entry in entries]
    except ValueError as error:
        raise MarshalError(Code.BAD_CONFIG, f"{SERVERS}: {error}") from None
    if address not in listed:
        raise MarshalError(
            Code.UNAVAILABLE,
            f"this machine may not connect to the policy server {address}; if you trust it, add it to {SERVERS} "
            "wherever skills are imported, probed or run",
        )
