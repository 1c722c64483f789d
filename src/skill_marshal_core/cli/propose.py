"""`skill-marshal propose` and `extend`, which queue work for a governor and follow it."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import logging
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer

from skill_marshal_core.api.connection import Link, LocalLink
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
from skill_marshal_core.cli.options import (
    ActorOption,
    JsonOption,
    LibraryOption,
    ProposalArgument,
    ReasonOption,
    parse_settings,
    who,
)
from skill_marshal_core.cli.output import emit, exit_with_verdict, progress_bars
from skill_marshal_core.cli.transfers import showing_transfers
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.governance.changes import MAX_EXTENSION, Extend, ExtendTrial
from skill_marshal_core.library.records import Decision

_FIRST_POLL_SECONDS, _LAST_POLL_SECONDS = 0.05, 2.0
"""A long wait looks less and less often."""
_LOG = logging.getLogger("skill_marshal")

TimeoutOption = Annotated[int, typer.Option(min=1, help="Seconds to wait for a running governor's verdict.")]


def propose(
    file: FileArgument = None,
    skill: SkillOption = "",
    also: AlsoOption = None,
    composition: CompositionOption = "",
    label: Annotated[str, typer.Option(help="A name for this version.")] = "",
    selector: SelectorOption = "",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Record the verdict, and change nothing.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the verdict, and exit with its code.")] = False,
    timeout: TimeoutOption = 7200,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A setting for this proposal, when no governor runs."),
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
        candidates=[candidate.uploaded() for candidate in offer.candidates],
        selector=selector,
        dry_run=dry_run,
        actor=who(actor),
        reason=reason,
    )
    with connect(library, ros, parse_settings(changes)) as link, _cancelling(link):
        with showing_transfers("sending") as link.progress:
            receipt = link.propose(offer)
        said = f"proposal {receipt.proposal_id} is {receipt.message}"
        if not (wait or (isinstance(link, LocalLink) and link.own_governor)):
            emit(as_json, receipt.model_dump(), [said])
            return
        decision = _verdict(link, receipt.proposal_id, said, timeout)
    exit_with_verdict(decision, as_json)


def extend(
    proposal: ProposalArgument,
    pairs: Annotated[int | None, typer.Option(min=1, max=MAX_EXTENSION, help="The most further pairs to run.")] = None,
    timeout: TimeoutOption = 7200,
    actor: ActorOption = "",
    reason: ReasonOption = "",
    library: LibraryOption = None,
    ros: RosOption = None,
    as_json: JsonOption = False,
    robots: Annotated[str, typer.Option(metavar="ID,ID", help="More robots to take part in its trial.")] = "",
) -> None:
    """Run more pairs of an inconclusive proposal or of its trial.

    In simulation it is the same attempt, and this waits, prints and exits as 'propose --wait' does. A trial goes on by
    itself, on further robots too. One that has used its pairs gets trial_pairs more, unless --pairs says how many.
    """
    with connect(library, ros) as link, _cancelling(link):
        if robots or any(each.proposal_id.startswith(proposal) for each in link.overview().status.trials):
            more = ExtendTrial(proposal_id=proposal, pairs=pairs or 0, robots=robots, actor=who(actor), reason=reason)
            decision = link.execute(more)
            emit(as_json, decision.model_dump(mode="json"), [f"proposal {decision.proposal_id}: {decision.reason}"])
            return
        if pairs is None:
            raise MarshalError(Code.BAD_PARAMETER, "--pairs must say how many further pairs to run")
        queued = link.execute(Extend(proposal_id=proposal, pairs=pairs, actor=who(actor), reason=reason))
        decision = _verdict(link, queued.proposal_id, f"proposal {queued.proposal_id} is {queued.reason}", timeout)
    exit_with_verdict(decision, as_json)


def _repeat_interrupt(otherwise: Callable[[Any], object], dropped: Any) -> None:
    """Python drops an interrupt that lands in a finaliser, as each import has one. This sends it again."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if dropped.exc_type is KeyboardInterrupt and signal.getsignal(number) is signal.default_int_handler:
            threading.Timer(0.01, signal.pthread_kill, (threading.main_thread().ident, number)).start()
            return
    otherwise(dropped)


@contextlib.contextmanager
def _cancelling(link: Link) -> Iterator[None]:
    """Within it SIGTERM and SIGHUP act as Ctrl-C, which cancels a proposal that this process is judging.

    Left in the queue, it would surprise whoever next starts a governor. A signal that is ignored, as under `nohup`,
    stays ignored.
    """
    signals = (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ()
    with contextlib.ExitStack() as restore:
        for number in signals:
            if signal.getsignal(number) == signal.SIG_DFL:
                restore.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        restore.callback(setattr, sys, "unraisablehook", sys.unraisablehook)
        sys.unraisablehook = functools.partial(_repeat_interrupt, sys.unraisablehook)
        try:
            yield
        except BaseException:
            if isinstance(link, LocalLink):
                link.cancel()
            raise


def _verdict(link: Link, proposal_id: str, said: str, timeout: float) -> Decision:
    """Waits for the verdict. A governor of this process stays until its queue is empty, since others may join it."""
    if isinstance(link, LocalLink) and (governor := link.own_governor):
        _LOG.info("%s; no governor is running, so it is judged here", said)
        _follow(link, lambda _: governor.next_in_queue() is None)
        return link.verdict(proposal_id)
    _LOG.info("%s", said)
    return _wait(link, proposal_id, timeout)


def _wait(link: Link, proposal_id: str, timeout: float) -> Decision:
    """Returns once the verdict has taken effect. The queue outlives a governor's restart, and so does this."""
    deadline = time.monotonic() + timeout

    def is_decided(status: Status) -> bool:
        return proposal_id not in status.queue and link.verdict(proposal_id).generation <= status.generation

    if not _follow(link, is_decided, deadline):
        raise MarshalError(
            Code.UNAVAILABLE,
            f"proposal {proposal_id} got no verdict within {timeout} s, and goes on; see 'skill-marshal watch'",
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
                    report.keep_only(status.governor.stage)
                    report(status.governor.stage, status.governor.done, status.governor.total)
                    report.note(status.governor.interim)
            except MarshalError as error:
                if error.code != Code.UNAVAILABLE:
                    raise
                if error.message != complaint:
                    complaint = error.message
                    _LOG.warning("%s; still waiting", complaint)
            time.sleep(pause)
            pause = min(1.05 * pause, _LAST_POLL_SECONDS)
    return False
