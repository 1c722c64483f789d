"""What a running governor can be asked besides commands, and how it answers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

from skill_marshal_core.api.status import Status, read_status
from skill_marshal_core.governance.changes import Command
from skill_marshal_core.governance.intake import Offer
from skill_marshal_core.library.records import Record
from skill_marshal_core.library.upkeep import sweep

if TYPE_CHECKING:
    from skill_marshal_core.api.governor import Governor


class Propose(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    kind: Literal["propose"] = "propose"
    offer: Offer


class AskStatus(BaseModel):
    kind: Literal["status"] = "status"


class Collect(BaseModel):
    kind: Literal["collect"] = "collect"
    dry_run: bool


Request = Annotated[Command | Propose | AskStatus | Collect, Field(discriminator="kind")]


class Receipt(Record):
    """The answer to a proposal, which is queued by then."""

    proposal_id: str
    message: str


def answer(governor: Governor, request: Request) -> Record:
    match request:
        case Propose():
            return queue(governor, request.offer)
        case AskStatus():
            return status_of(governor)
        case Collect():
            with governor.authority.exclusive():
                return sweep(governor.library, request.dry_run)
        case _:
            return governor.authority.execute(request)


def queue(governor: Governor, offer: Offer) -> Receipt:
    proposal = governor.propose(offer)
    message = f"queued for {proposal.selector}{', as a dry run' if proposal.dry_run else ''}"
    if proposal.dry_run and not offer.dry_run:
        message += ", since that selector is not in allowed_selectors"
    return Receipt(proposal_id=proposal.id, message=message)


def status_of(governor: Governor) -> Status:
    return read_status(governor.library, governor.authority.settings, governor.progress)
