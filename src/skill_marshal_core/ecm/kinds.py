"""The kinds of network that run outside this process."""

from __future__ import annotations

from skill_marshal_core.ecm.external import External
from skill_marshal_core.ecm.lerobot import LEROBOT_KEY, LeRobotTerms
from skill_marshal_core.ecm.server import SERVER_KEY, Server

EXTERNAL_KINDS: dict[str, type[External]] = {LEROBOT_KEY: LeRobotTerms, SERVER_KEY: Server}
"""The terms of each kind, by the key of an ECM's header that holds them."""
