"""Reads the anchors from the ledger."""

from __future__ import annotations

from skill_marshal_core.library.ledger import Ledger


def current_anchors(ledger: Ledger) -> dict[str, int]:
    """The generation of each skill's and each composition's anchor."""
    return {subject: stack[-1] for subject, stack in ledger.facts("anchors").items()}
