"""The kinds of network that run outside this process."""

from __future__ import annotations

from skill_marshal_core.ecm.external import External

EXTERNAL_KINDS: dict[str, type[External]] = {}
"""The terms of each kind, by the key of an ECM's header that holds them."""
