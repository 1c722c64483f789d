"""`skill-marshal propose`."""

from __future__ import annotations

import dataclasses
import logging
import time
from collections.abc import Callable
from typing import Annotated

import typer

from skill_marshal_core.api.connection import Link, LocalLink
from skill_marshal_core.api.governor import Governor
from skill_marshal_core.api.status import Status
from skill_marshal_core.cli.connection import RosOption, connect
from skill_marshal_core.cli.offer_options import (
    AlsoOption,
    CompositionOption,
    FileArgument,
    SelectorOption,
    SkillOption,
    build_offer,
)
from skill_marshal_core.cli.options import ActorOption, JsonOption, LibraryOption, ReasonOption, parse_settings, who
from skill_marshal_core.cli.output import emit, exit_with_verdict, progress_bars
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.governance.intake import Candidate
from skill_marshal_core.library.records import Decision

_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.3, 2.0
"""A look at a library with many episodes takes tens of milliseconds, so a long wait looks less and less often."""
_LOG = logging.getLogger("skill_marshal")


def propose(
    file: FileArgument = None,
    skill: SkillOption = "",
    also: AlsoOption = None,
    composition: CompositionOption = "",
    label: Annotated[str, typer.Option(help="A name for this version.")] = "",
    selector: SelectorOption = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Record the verdict, and change nothing.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the verdict, and exit with its code.")] = False,
    timeout: Annotated[int, typer.Option(min=1, help="Seconds to wait for a running governor's verdict.")] = 7200,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="A governor's parameter, when none runs.")
    ] = None,
    actor: ActorOption = "",
    reason: ReasonOption = "",
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
) -> None:
    """Offer a candidate, to be swapped in if it is accepted.

    It goes to the library's governor. With none running, it is judged here and now.
    """
    offer = build_offer(file, skill, also, composition, label)
    offer = dataclasses.replace(
        offer,
        candidates=[_uploaded(candidate) for candidate in offer.candidates],
        selector=selector,
        dry_run=dry_run,
        actor=who(actor),
        reason=reason,
    )
    with connect(library, ros, parse_settings(changes)) as link:
        receipt = link.propose(offer)
        said = f"proposal {receipt.proposal_id} is {receipt.message}"
        if isinstance(link, LocalLink) and link.stand_in is not None:
            _LOG.info("%s; no governor is running, so it is judged here", said)
            decision = _stand_in(link, link.stand_in, receipt.proposal_id)
        elif wait:
            _LOG.info("%s", said)
            decision = _wait(link, receipt.proposal_id, timeout)
        else:
            emit(as_json, receipt.model_dump(), said)
            return
    exit_with_verdict(decision, as_json)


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
    complaint, pause = "", _FIRST_POLL_SECONDS
    with progress_bars() as report:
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
            time.sleep(pause)
            pause = min(1.05 * pause, _LAST_POLL_SECONDS)
    return False
