"""The requests that a running governor takes besides changes, and the answer to a proposal."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from skill_marshal_core.api.status import AskStatus
from skill_marshal_core.governance.changes import Command
from skill_marshal_core.governance.intake import Offer
from skill_marshal_core.library.records import Proposal, Record


class Propose(BaseModel):
    """Asks it to queue an offer."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    kind: Literal["propose"] = "propose"
    offer: Offer


class Collect(BaseModel):
    """Asks it to remove the files that nothing refers to."""

    kind: Literal["collect"] = "collect"
    dry_run: bool


Request = Annotated[Command | Propose | AskStatus | Collect, Field(discriminator="kind")]


class Receipt(Record):
    """The answer to a proposal, which is stored by then."""

    proposal_id: str
    message: str

    @classmethod
    def of(cls, offer: Offer, proposal: Proposal) -> Receipt:
        message = f"queued for {proposal.selector}{', as a dry run' if proposal.dry_run else ''}"
        if proposal.dry_run and not offer.dry_run:
            message += ", since that selector is not in allowed_selectors"
        if not proposal.subjects:
            message = "the live version, and has mended its lost file"
        elif live := [each.skill for each in offer.candidates if each.skill not in proposal.ecms]:
            message += f", without {', '.join(live)}, which is already live"
        return cls(proposal_id=proposal.id, message=message)
