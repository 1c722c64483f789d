"""Checks that ECMs fit the tasks that they would run on, from their summaries alone."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from skill_marshal_core.composition.holding import check_holds
from skill_marshal_core.ecm.summary import Summary
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.matchups import Lineup
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.records import Release
from skill_marshal_core.tasks.spec import Task

SummaryOf = Callable[[str], Summary | None]
"""Gives an ECM's summary by its id, or None if its file is lost."""


def check_fit(
    summary_of: SummaryOf,
    lineups: Iterable[Lineup],
    whose: str = "the",
    home_of: Callable[[str], Task | None] = lambda skill: None,
) -> None:
    """Refuses the first ECM that does not fit its lineup's task. `home_of` gives `Task.check_fits` a skill's home."""
    for lineup in lineups:
        for skill, ecm_id in lineup.ecms.items():
            if summary := summary_of(ecm_id):
                lineup.composition.task.check_fits(summary, f"{whose} ECM of '{skill}'", home_of(skill))
                if summary.contract.delay:
                    check_holds(lineup.composition, skill)


def refuse_unmeasured(settings: Settings, judged_by: Collection[str], tasks: Iterable[Task]) -> None:
    """Refuses a limit among the settings `judged_by` that one of `tasks` cannot measure, and so would always pass."""
    for task in tasks:
        for limit in task.unmeasured:
            if limit in judged_by and getattr(settings, limit):
                raise MarshalError(
                    Code.BAD_PARAMETER,
                    f"{limit} is set, and task '{task.name}' runs in {task.simulator}, which cannot measure it; "
                    "set it to 0, or keep this task in a library of its own",
                )


def home_task(objects: ObjectStore, release: Release, skill: str) -> Task:
    """The task that a skill of `release` was made for."""
    name = release.ecms[skill].task
    refuse_damaged(objects, {f"task {name}": release.tasks[name]})
    return objects.task(release.tasks[name])


def refuse_damaged(objects: ObjectStore, files: dict[str, str], code: Code = Code.LIBRARY_DAMAGED) -> None:
    """Refuses if one of `files`, which are ids by their use, is missing or damaged."""
    damaged = objects.damaged(files.values())
    for use, object_id in files.items():
        if object_id in damaged:
            path = objects.lost_path(object_id)
            raise MarshalError(code, f"the file of {use} is damaged or missing; put a good copy at {path}")
