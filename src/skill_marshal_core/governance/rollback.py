"""Returns to an earlier release, or undoes one update, and quarantines what that replaces. It opens no ECM."""

from __future__ import annotations

import functools
from typing import NamedTuple

from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.evaluation.matchups import Lineup, lineup, subjects_using, with_task
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.governance import quarantine
from skill_marshal_core.governance.changes import Rollback
from skill_marshal_core.governance.fit import check_fit, refuse_damaged
from skill_marshal_core.governance.history import because, record, sentences
from skill_marshal_core.governance.pins import lift_quarantined_pins
from skill_marshal_core.governance.validity import lapse
from skill_marshal_core.library.ledger import Ledger
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.postponing import slowly
from skill_marshal_core.library.records import WAITING, Decision, Release


class _Plan(NamedTuple):
    """What a rollback would do.

    Attributes:
        content: The release to return to. Its generation is the one that the returning versions come from.
        anchors: The anchors that stay, for each subject that may lose some.
        unprobed: The compositions that would run a mix of versions that no release has had.
    """

    content: Release
    headline: str
    anchors: dict[str, list[int]]
    unprobed: tuple[str, ...] = ()


def roll_back(library: Library, settings: Settings, command: Rollback) -> Decision:
    """Makes earlier content the next generation. It ends every trial, and what is held and would start the next.

    It refuses if a file that would return is damaged or in quarantine.
    """
    ledger = library.ledger
    current, tried = ledger.head(), [each for each in ledger.proposals(*WAITING) if each.trial]
    try:
        plan = _undo_update(library, current, command) if command.skill or command.update else _return(ledger, command)
    except MarshalError as error:
        # An update on trial is something to roll back, even if the live version is the first.
        is_meant = any(not command.skill or command.skill in each.ecms for each in tried)
        if error.code != Code.UNKNOWN_GENERATION or command.generation or not is_meant:
            raise
        plan = _Plan(current, f"back from the trial to the content of generation {current.generation}", {})
    behind = [each for each in ledger.proposals("held") if tried and not each.trial]
    target, now = plan.content, current.files()
    returning = {use: object_id for use, object_id in target.files().items() if object_id != now.get(use)}
    refuse_damaged(library.objects, returning, Code.BAD_FILE)
    kept = quarantine.fingerprints(library, target)
    quarantine.refuse_fingerprints(library, kept - quarantine.fingerprints(library, current), read_files=False)
    needs_force = plan.unprobed and settings.needs_approval and not command.force
    mix = f"this mix of versions was never probed in {', '.join(plan.unprobed)}" if plan.unprobed else ""
    if needs_force and not command.dry_run:
        raise MarshalError(Code.WRONG_STATE, f"{mix}, and approval is required here; --force rolls back all the same")

    replaced = quarantine.replaced(library, current, target)
    suspects = {each: what for each, what, fingerprint in replaced if fingerprint not in kept}
    gone = {fingerprint for *_, fingerprint in replaced} - kept
    pins = ledger.facts("pins")
    unpinned = [robot for robot in pins if gone & quarantine.fingerprints(library, ledger.release(pins[robot]))]
    removed = [use for use in now if use not in target.files()]
    anchors = {subject: stack[-1] for subject, stack in plan.anchors.items() if stack}
    moved = {subject: new for subject, new in anchors.items() if new != ledger.fact("anchors", subject)[-1]}
    lost = [use for use, object_id in target.files().items() if not (library.objects.folder / object_id).exists()]
    reason = sentences(
        [
            because(f"{'a dry run: it would go ' if command.dry_run else ''}{plan.headline}", command.reason),
            f"{mix}, so it needs --force" if needs_force else mix,
            _listed("into quarantine", [f"{what} ({each[:12]})" for each, what in suspects.items()]),
            _listed("trials that end", [each.id for each in tried]),
            _listed("held proposals that end", [each.id for each in behind]),
            _listed("pins that end", unpinned),
            _listed("removed", removed),
            _listed("restored", [use for use in returning if use not in now or use.startswith("task ")]),
            _listed("anchors", [f"generation {generation} for {subject}" for subject, generation in moved.items()]),
            _listed("still missing", [use for use in lost if use not in returning]),
        ]
    )
    ecms = {skill: ecm for skill, ecm in target.ecms.items() if skill in returning and skill in now}
    found = {"quarantined": suspects, "removed": removed, "unprobed": list(plan.unprobed), "anchors": moved}
    decision = Decision(
        kind="rollback",
        reason=reason,
        generation=current.generation,
        skill=next(iter(ecms), ""),
        ecms=ecms,
        actor=command.actor,
        evidence={"from": current.generation, "to": target.generation, **found, **command.evidence},
    )
    if command.dry_run:
        return decision.model_copy(update={"id": ""})

    for object_id, what in suspects.items():
        ledger.set_fact("quarantine", object_id, what)
    for subject, stack in plan.anchors.items():
        ledger.set_fact("anchors", subject, stack or None)
    generation = current.generation + 1
    abort_before = generation if command.abort_episode else current.abort_before
    release = target.model_copy(update={"generation": generation, "origin": "rollback", "abort_before": abort_before})
    decision = record(ledger, decision, release)
    ledger.set_fact("library", "rolled_back", generation)
    for proposal in tried:
        lapse(library, proposal, f"the rollback to generation {generation} has ended its trial")
    for proposal in behind:
        lapse(library, proposal, f"it was held when the rollback to generation {generation} ended every trial")
    lift_quarantined_pins(library, command.actor)
    return decision


def _return(ledger: Ledger, command: Rollback) -> _Plan:
    """Plans a return to all of an earlier release. Anchors that are newer than it go."""
    current = ledger.head()
    if not (command.generation or current.previous):
        raise MarshalError(Code.UNKNOWN_GENERATION, f"generation {current.generation} has no release before it")
    target = ledger.release(command.generation or current.previous)
    if target.generation == current.generation:
        raise MarshalError(Code.WRONG_STATE, f"generation {current.generation} is already the release")
    anchors = {
        subject: [generation for generation in stack if generation <= target.generation]
        for subject, stack in ledger.facts("anchors").items()
    }
    return _Plan(target, f"back from generation {current.generation} to the content of {target.generation}", anchors)


def _undo_update(library: Library, current: Release, command: Rollback) -> _Plan:
    """Plans to undo what is still live of one update. Only the anchors that hold that go."""
    ledger, objects = library.ledger, library.objects
    update = ledger.release(command.update or _update_of(ledger, current, command))
    before = ledger.release(update.generation - 1)
    ecms = {
        skill: before.ecms[skill]
        for skill, ecm in update.ecms.items()
        if before.ecms[skill].id != ecm.id == current.files().get(skill)
    }
    edits = {}
    for name, object_id in update.compositions.items():
        if object_id != before.compositions[name] and _is_same_edit(library, object_id, current.compositions.get(name)):
            refuse_damaged(objects, {name: before.compositions[name]}, Code.BAD_FILE)
            old = objects.composition(before.compositions[name])
            edits[name] = with_task(old, objects.composition(current.compositions[name]).task)
    if edits:
        # After a revision, the earlier phases on today's task are a new file.
        slowly(
            ("store", *(edit.id for edit in edits.values())),
            lambda: [objects.put(e.to_bytes()) for e in edits.values()],
        )
    content = current.followed_by(ecms, {name: edit.id for name, edit in edits.items()})

    undone = {name: current.files()[name] for name in (*ecms, *edits)}
    # A composition whose file is lost may use these skills, so it counts as unprobed.
    whole = {name: each for name, each in content.compositions.items() if objects.has(each)}
    subjects = subjects_using(objects, content.model_copy(update={"compositions": whole}), list(undone))
    touched = {subject: lineup(objects, subject, content) for subject in subjects}
    untried = {name: each for name, each in touched.items() if not _has_run(ledger, name, each, content)}
    check_fit(ledger.summary, [*untried.values(), *(lineup(objects, skill, content) for skill in ecms)], "the earlier")
    anchors = {subject: _anchors_without(ledger, subject, undone, update.generation) for subject in {*touched, *undone}}
    previous = _latest_without(ledger, current, undone, content)
    content = content.model_copy(update={"generation": before.generation, "previous": previous})
    headline = f"back to the previous version of {', '.join(undone)}, from before generation {update.generation}"
    return _Plan(content, headline, anchors, (*untried, *sorted(content.compositions.keys() - whole)))


def _update_of(ledger: Ledger, current: Release, command: Rollback) -> int:
    if command.generation:
        raise MarshalError(Code.BAD_PARAMETER, "a rollback takes a generation or a skill, not both")
    if command.skill not in current.ecms:
        raise MarshalError(Code.UNKNOWN_SKILL, unknown("skill", f"{command.skill:.200}", current.ecms))
    if generation := ledger.update_that_brought(command.skill, current.ecms[command.skill].id):
        return generation
    raise MarshalError(Code.UNKNOWN_GENERATION, f"'{command.skill}' has no previous version")


def _is_same_edit(library: Library, one: str, other: str | None) -> bool:
    """Whether `other` is the edit `one`, with its scenarios. To undo it would otherwise drop those added since."""
    objects = library.objects
    if not (other and objects.has(one) and objects.has(other)):
        return one == other
    old, new = map(objects.composition, (one, other))
    return quarantine.edit_fingerprint(old) == quarantine.edit_fingerprint(new) and old.scenarios == new.scenarios


def _has_run(ledger: Ledger, subject: str, mix: Lineup, release: Release) -> bool:
    return subject not in release.compositions or ledger.has_deployed(subject, release.compositions[subject], mix.ecms)


def _holds(ledger: Ledger, release: Release, versions: dict[str, str]) -> bool:
    """Whether `release` has any of `versions`, which are ids by name, under any label."""
    files, same = release.files(), functools.partial(quarantine.ecm_fingerprint, ledger)
    return any(name in files and same(files[name]) == same(each) for name, each in versions.items())


def _anchors_without(ledger: Ledger, subject: str, undone: dict[str, str], update: int) -> list[int]:
    """A subject's anchors, less those that hold `undone` since `update`. If its adoption goes, all before it go too."""
    kept = []
    for generation in ledger.fact("anchors", subject):
        release = ledger.release(generation)
        if generation < update or not _holds(ledger, release, undone):
            kept.append(generation)
        elif release.origin == "adoption" and generation > 1 and subject not in ledger.release(generation - 1).files():
            kept = []
    return kept


def _latest_without(ledger: Ledger, release: Release, undone: dict[str, str], content: Release) -> int:
    """Where a further rollback goes: back from `release`, to the first without `undone` that differs from `content`."""
    while _holds(ledger, release, undone) or release.files() == content.files():
        if not release.previous:
            return 0
        release = ledger.release(release.previous)
    return release.generation


def _listed(title: str, items: list[str]) -> str:
    return f"{title}: {', '.join(items)}" if items else ""
