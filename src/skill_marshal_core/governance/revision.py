"""Replaces a task, under the ECMs that are live. Anchors keep their ECMs, and run under the new task."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.evaluation.matchups import Lineup, lineup, subjects_using, with_task
from skill_marshal_core.evaluation.rates import measure_rates
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.evaluation.worker import Worker, WorkerDiedError
from skill_marshal_core.governance.activation import refuse_paused
from skill_marshal_core.governance.changes import Revise
from skill_marshal_core.governance.fit import check_fit, refuse_damaged
from skill_marshal_core.governance.history import because, record, sentences
from skill_marshal_core.governance.validity import lapse
from skill_marshal_core.library.anchors import current_anchors
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.postponing import slowly
from skill_marshal_core.library.records import IN_QUEUE, WAITING, Decision, Release
from skill_marshal_core.sim.progress import Report
from skill_marshal_core.tasks.spec import Task


class _Plan(NamedTuple):
    """The release with the new task.

    Attributes:
        lineups: Before and after, for each composition on the task and each of its skills that none of those uses.
        touched: The names of those compositions, of their skills, and of the skills whose home the task is.
        variants: The compositions that have a changed copy of the task under its name, which they keep.
    """

    release: Release
    files: list[bytes]
    lineups: dict[str, tuple[Lineup, Lineup]]
    touched: set[str]
    variants: list[str]


def deployed_task(library: Library, release: Release, name: str) -> Task:
    """The task that `name` means in a release: a home task, or else a composition's."""
    if name in release.tasks:
        refuse_damaged(library.objects, {f"task {name}": release.tasks[name]})
        return library.objects.task(release.tasks[name])
    tasks = [library.objects.composition(each).task for each in release.compositions.values()]
    for task in tasks:
        if task.name == name:
            return task
    known = sorted({*release.tasks, *(task.name for task in tasks)})
    raise MarshalError(Code.NOT_FOUND, f"{unknown('task', name, known)}; 'skill-marshal adopt' brings a new one")


def measured(
    library: Library,
    settings: Settings,
    command: Revise,
    stop: Callable[[], bool] = lambda: False,
    report: Report | None = None,
) -> Revise:
    """`command` with the release's success under both tasks. It takes no lock, and runs a worker of its own."""
    if _mends(library, command):
        return command
    old, new = zip(*_plan(library, command).lineups.values(), strict=True)
    job = functools.partial(measure_rates, library.objects, old, new, settings)
    try:
        with closing(Worker(settings, library.probe_cache)) as worker:
            return command.model_copy(update={"rates": worker.run(job, settings, stop, report)})
    except WorkerDiedError:
        raise MarshalError(Code.PROBE_FAILED, f"the probe worker died on task '{command.task.name}'") from None


def revise(library: Library, command: Revise) -> Decision:
    """Makes the release with the new task, and lapses the open proposals on that task."""
    ledger, name = library.ledger, command.task.name
    if _mends(library, command):
        slowly("store", lambda: library.store([command.task.to_bytes()]))
        reason = because(f"the lost file of task {name} is mended, and nothing else changes", command.reason)
        return record(ledger, Decision(kind="revision", reason=reason, actor=command.actor))
    plan = _plan(library, command)
    lapsing = [each for each in ledger.proposals(*IN_QUEUE, *WAITING) if plan.touched & each.files().keys()]
    if not all(each.key in command.rates for pair in plan.lineups.values() for each in pair):
        raise MarshalError(Code.WRONG_STATE, f"the release changed while task '{name}' was measured; try again")
    rates = {subject: [command.rates[each.key] for each in pair] for subject, pair in plan.lineups.items()}
    what = f"{'a dry run: it would revise' if command.dry_run else 'revised'} task {name}"
    shown = [
        f"{subject} succeeds in {new} under the new task, and {old} under the old"
        for subject, (old, new) in rates.items()
    ]
    kept = [f"{each} keeps its own variant of the task" for each in plan.variants]
    kept += [f"proposal {each.id} lapses" for each in lapsing]
    success = {subject: {"old": old.model_dump(), "new": new.model_dump()} for subject, (old, new) in rates.items()}
    decision = Decision(
        kind="revision",
        reason=sentences([because(what, command.reason), *shown, *kept]),
        generation=ledger.head().generation,
        actor=command.actor,
        evidence={"task": name, "task_id": command.task.id, "success": success},
    )
    if command.dry_run:
        return decision.model_copy(update={"id": ""})
    slowly(("store", *plan.files), lambda: library.store(plan.files))
    decision = record(ledger, decision, plan.release)
    for proposal in lapsing:
        lapse(library, proposal, f"task '{name}' was revised")
    return decision


def _mends(library: Library, command: Revise) -> bool:
    """Whether the task is the live one, whose file is lost."""
    is_live = library.ledger.head().tasks.get(command.task.name) == command.task.id
    return is_live and not command.dry_run and bool(library.objects.damaged([command.task.id]))


def _plan(library: Library, command: Revise) -> _Plan:
    ledger, task, head = library.ledger, command.task, library.ledger.head()
    if not command.dry_run:
        refuse_paused(ledger)
    if (old := deployed_task(library, head, task.name)) == task:
        raise MarshalError(Code.ALREADY_EXISTS, f"task '{task.name}' is already as in that file; nothing changes")
    refuse_damaged(library.objects, head.compositions)
    deployed = [library.objects.composition(each) for each in head.compositions.values()]
    moved = [with_task(each, task) for each in deployed if each.task == old]
    tasks = {name: task.id if name == task.name else task_id for name, task_id in head.tasks.items()}
    release = head.followed_by({}, {each.name: each.id for each in moved}, tasks=tasks, origin="adoption")
    files = [task.to_bytes(), *(each.to_bytes() for each in moved)]
    objects = library.objects.with_unsaved(files)

    at_home = [skill for skill, ecm in head.ecms.items() if ecm.task == task.name]
    used, names = {skill for each in moved for skill in each.skills}, [each.name for each in moved]
    refuse_damaged(objects, {skill: head.ecms[skill].id for skill in (*at_home, *used)})
    check_fit(
        library.summary, (lineup(objects, each, release) for each in (*names, *at_home)), "the live", lambda _: old
    )
    anchors = current_anchors(ledger)
    for subject in {*names, *subjects_using(objects, release, at_home)}:
        try:
            check_fit(library.summary, [lineup(objects, subject, release, ledger.release(anchors[subject]))])
        except MarshalError as error:
            cause = f"the anchor of {subject}, generation {anchors[subject]}, cannot run under it: {error}"
            raise MarshalError(error.code, f"{cause}; 'skill-marshal anchor' names another") from None
    shown = names + [skill for skill in at_home if skill not in used]
    lineups = {subject: (lineup(objects, subject, head), lineup(objects, subject, release)) for subject in shown}
    variants = [each.name for each in deployed if each.task.name == task.name and each.task != old]
    return _Plan(release, files, lineups, {*names, *used, *at_home}, variants)
