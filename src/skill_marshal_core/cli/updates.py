"""`skill-marshal propose`."""

from __future__ import annotations

import dataclasses
import logging
import time
from collections.abc import Callable
from typing import Annotated

import typer

from skill_marshal_core.cli import common, offers
from skill_marshal_core.cli.reach import RosOption, reach
from skill_marshal_core.cli.watch import watch
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.governance.governor import Governor
from skill_marshal_core.governance.intake import Candidate
from skill_marshal_core.governance.link import Link, LocalLink
from skill_marshal_core.governance.status import Status
from skill_marshal_core.library.records import Decision
from skill_marshal_core.schema import parse_yaml

_POLL_SECONDS = 0.3
_LOG = logging.getLogger("skill_marshal")


def register(app: typer.Typer) -> None:
    app.command()(propose)
    app.command()(watch)


def propose(
    file: offers.FileArgument = None,
    skill: offers.SkillOption = "",
    also: offers.AlsoOption = None,
    composition: offers.CompositionOption = "",
    label: Annotated[str, typer.Option(help="A name for this version.")] = "",
    selector: offers.SelectorOption = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Record the verdict, and change nothing.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the verdict, and exit with its code.")] = False,
    timeout: Annotated[int, typer.Option(min=1, help="Seconds to wait for a running governor's verdict.")] = 7200,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A governor's parameter, when none runs.")
    ] = None,
    actor: common.ActorOption = "",
    reason: common.ReasonOption = "",
    library: common.LibraryOption = None,
    ros: RosOption = None,
    as_json: common.JsonOption = False,
) -> None:
    """Upload a candidate to the governor. With none running, judge it now, and activate it if it is accepted."""
    offer = offers.build_offer(file, skill, also, composition, label)
    offer = dataclasses.replace(
        offer,
        candidates=[_uploaded(candidate) for candidate in offer.candidates],
        selector=selector,
        dry_run=dry_run,
        actor=common.who(actor),
        reason=reason,
    )
    pairs = [offers.pair("--set", "NAME=VALUE", text) for text in changes or []]
    settings = {name: parse_yaml(f"value: {value}", f"--set {name}")["value"] for name, value in pairs}
    with reach(library, ros, settings) as link:
        receipt = link.propose(offer)
        said = f"proposal {receipt.proposal_id} is {receipt.message}"
        if isinstance(link, LocalLink) and link.stand_in is not None:
            _LOG.info("%s; no governor is running, so it is judged here", said)
            decision = _stand_in(link, link.stand_in, receipt.proposal_id)
        elif wait:
            _LOG.info("%s", said)
            decision = _wait(link, receipt.proposal_id, timeout)
        else:
            common.emit(as_json, receipt.model_dump(), said)
            return
    offers.finish(decision, as_json)


def _uploaded(candidate: Candidate) -> Candidate:
    ecm, label = candidate.read()
    return Candidate(candidate.skill, content=ecm.content, label=label)


def _stand_in(link: Link, governor: Governor, proposal_id: str) -> Decision:
    """Stays until the queue is empty, since others may have joined it. `probe_timeout` bounds each proposal."""
    try:
        _follow(link, lambda status: not status.queue)
    except KeyboardInterrupt:
        # Left in the queue, it would surprise whoever next starts a governor.
        governor.cancel(proposal_id)
        raise
    return link.verdict(proposal_id)


def _wait(link: Link, proposal_id: str, timeout: float) -> Decision:
    """Returns once the verdict has taken effect. The queue outlives a governor's restart, and so does this."""
    deadline = time.monotonic() + timeout

    def is_decided(status: Status) -> bool:
        return proposal_id not in status.queue and link.verdict(proposal_id).generation <= status.generation

    if not _follow(link, is_decided, deadline):
        raise MarshalError(
            Code.UNAVAILABLE,
            f"proposal {proposal_id} got no verdict within {timeout} s, and stays queued; see 'skill-marshal watch'",
        )
    return link.verdict(proposal_id)


def _follow(link: Link, is_over: Callable[[Status], bool], deadline: float = float("inf")) -> bool:
    """Shows the governor's progress. False if the deadline came first."""
    complaint = ""
    with common.progress_bars() as report:
        while time.monotonic() < deadline:
            try:
                status = link.overview().status
                if is_over(status):
                    return True
                if status.governor is None:
                    raise MarshalError(Code.UNAVAILABLE, "no governor answers")
                if status.governor.total:
                    report(status.governor.stage, status.governor.done, status.governor.total)
            except MarshalError as error:
                if error.code != Code.UNAVAILABLE:
                    raise
                if error.message != complaint:
                    complaint = error.message
                    _LOG.warning("%s; still waiting", complaint)
            time.sleep(_POLL_SECONDS)
    return False
