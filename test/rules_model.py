"""A small model of the governor's rules, which shares no code with it.

A version is a number. A release maps each skill to its version, and names its compositions and its task's version.
"""

import dataclasses
from collections import Counter

USES = {"drill": ("drill/0", "drill/1"), "side": ("drill/2",)}
SKILLS = [skill for skills in USES.values() for skill in skills]
IN_QUEUE, IN_TRIAL = ("queued", "probing"), ("on_trial", "trial_inconclusive", "trial_suspended")
WAITING = ("awaiting_approval", "inconclusive", "held", *IN_TRIAL)


class Refused(Exception):
    """The rules refuse the command. Its argument is the name of the code."""


@dataclasses.dataclass(frozen=True)
class Release:
    versions: dict
    compositions: frozenset = frozenset(USES)
    task: int = 0
    previous: int = 0
    update: bool = False


@dataclasses.dataclass
class Proposal:
    changes: dict
    own: dict
    dry_run: bool
    state: str = "queued"
    compared: frozenset = frozenset()
    tau: float = 0
    approved: bool = False
    extended: bool = False
    tried_on: frozenset = frozenset()
    endings: tuple = ()


class Model:
    def __init__(self, settings):
        self.settings, self.releases, self.proposals = settings, [Release(dict.fromkeys(SKILLS, 0))], {}
        self.anchors = {subject: [1] for subject in (*SKILLS, *USES)}
        self.quarantine, self.attempts, self.paused, self.adoptions = set(), Counter(), False, set()
        self.trials, self.pin = Counter(), 0

    @property
    def live(self):
        return self.releases[-1]

    @property
    def queue(self):
        return [key for key, each in self.proposals.items() if each.state in IN_QUEUE]

    def in_state(self, *states):
        return {key: each for key, each in self.proposals.items() if each.state in states}

    def terms(self, proposal):
        return self.settings | proposal.own

    def subjects(self, skills):
        used = {name: USES[name] for name in self.live.compositions if set(USES[name]) & set(skills)}
        return used | {skill: (skill,) for skill in skills if not any(skill in each for each in used.values())}

    def comparisons(self, proposal):
        references = lambda subject: (self.live, self.releases[self.anchors[subject][-1] - 1])  # noqa: E731
        alone = {(skill, self.live.task, self.live.versions[skill]) for skill in proposal.changes}
        return frozenset(alone).union(
            (
                subject,
                self.live.task,
                *((each.versions[s], proposal.changes.get(s, self.live.versions[s])) for s in skills),
            )
            for subject, skills in self.subjects(proposal.changes).items()
            for each in references(subject)
        )

    def is_outdated(self, proposal):
        other_terms = self.terms(proposal)["tau"] < proposal.tau or proposal.changes.items() & self.quarantine
        affected = self.subjects(proposal.changes).keys() & USES.keys()
        if proposal.tried_on and not (affected and affected <= proposal.tried_on):
            return True
        return (other_terms and not proposal.dry_run) or not self.comparisons(proposal) <= proposal.compared

    def lapse(self):
        for each in self.proposals.values():
            if (each.state in WAITING or (each.extended and each.state in IN_QUEUE)) and self.is_outdated(each):
                each.state = "closed"

    def settle(self):
        """What follows any step."""
        self.lapse()
        while not self.paused and (free := [each for each in self.in_state("held").values() if not self.rivals(each)]):
            self.go_live(free[0])
        if self.pin and self.release(self.pin).versions.items() & self.quarantine:
            self.pin = 0

    def to_try_on(self, proposal):
        is_due = self.settings["rollout"] == "trial" and not proposal.tried_on
        return frozenset(self.subjects(proposal.changes).keys() & USES.keys() if is_due else ())

    def rivals(self, proposal):
        return [each for each in self.in_state(*IN_TRIAL).values() if each.tried_on & self.to_try_on(proposal)]

    def add(self, **changes):
        self.releases.append(
            dataclasses.replace(self.live, **{"previous": len(self.releases), "update": False, **changes})
        )

    def real_changes(self, changes):
        if changes.items() & self.quarantine:
            raise Refused("QUARANTINED")
        if not (changes := dict(changes.items() - self.live.versions.items())):
            raise Refused("ALREADY_EXISTS")
        return changes

    def propose(self, key, changes, own, dry_run):
        self.proposals[key] = Proposal(changes if dry_run else self.real_changes(changes), own, dry_run)

    def open_case(self, key):
        proposal = self.proposals[key]
        if not (proposal.extended or proposal.dry_run) and (proposal.state == "queued" or self.is_outdated(proposal)):
            proposal.changes = self.real_changes(proposal.changes)
            self.attempts.update(list(proposal.changes))
        proposal.compared = self.comparisons(proposal)
        proposal.tau = proposal.tau if proposal.extended else self.terms(proposal)["tau"]
        proposal.state = "probing"

    def conclude(self, key, verdict):
        proposal = self.proposals[key]
        if self.is_outdated(proposal):
            proposal.state = "queued"
        elif proposal.dry_run or verdict == "reject":
            proposal.state = "closed"
        elif verdict == "inconclusive":
            proposal.state = "inconclusive"
        else:
            self.go_live(proposal)

    def go_live(self, proposal):
        if self.terms(proposal)["approval"] == "always" and not proposal.approved:
            proposal.state = "awaiting_approval"
        elif self.paused or self.rivals(proposal):
            proposal.state = "held"
        elif compositions := self.to_try_on(proposal):
            proposal.state, proposal.tried_on = "on_trial", compositions
            self.trials |= dict.fromkeys(proposal.changes, 1 + max(self.trials[skill] for skill in proposal.changes))
        else:
            proposal.state = "activated"
            for skill in proposal.changes:
                del self.attempts[skill], self.trials[skill]
            self.add(versions=self.live.versions | proposal.changes, update=True)
            self.lapse()

    def end_trial(self, key, ending):
        proposal = self.proposals[key]
        proposal.endings += (ending,)
        if ending == "better":
            self.go_live(proposal)
        else:
            proposal.state = {"worse": "closed", "same": "trial_inconclusive", "hold": "trial_suspended"}[ending]
            self.quarantine.update(proposal.changes.items() if ending == "worse" else ())

    def extend_trial(self, key):
        if self.expect(key, "on_trial", "trial_inconclusive").state == "on_trial":
            raise Refused("BAD_PARAMETER")
        self.proposals[key].state = "on_trial"

    def set_pin(self, generation):
        if not (generation or self.pin):
            raise Refused("NOT_FOUND")
        if generation and self.release(generation).versions.items() & self.quarantine:
            raise Refused("QUARANTINED")
        self.pin = generation

    def abandon(self, key):
        self.proposals[key].state = "inconclusive" if self.proposals[key].extended else "closed"

    def expect(self, key, *states):
        if self.proposals[key].state not in states:
            raise Refused("WRONG_STATE")
        return self.proposals[key]

    def review(self, key, approve, force):
        if self.proposals[key].state in IN_QUEUE:
            raise Refused("NOT_FOUND")
        proposal = self.expect(key, *WAITING)
        if approve and not force and proposal.state == "on_trial":
            raise Refused("WRONG_STATE")
        if approve and not force and proposal.state == "trial_suspended":
            proposal.state = "on_trial"
            return
        proposal.state, proposal.approved = "closed", True
        if approve:
            self.go_live(proposal)

    def withdraw(self, key):
        self.expect(key, *IN_QUEUE, *WAITING).state = "closed"

    def extend(self, key):
        proposal = self.expect(key, "inconclusive")
        proposal.state, proposal.extended = "queued", True

    def pause(self, paused):
        self.paused = paused

    def release(self, generation):
        if not 1 <= generation <= len(self.releases):
            raise Refused("UNKNOWN_GENERATION")
        return self.releases[generation - 1]

    def anchor(self, generation):
        for subject in (*SKILLS, *self.release(generation).compositions & self.live.compositions):
            self.anchors[subject].append(generation)

    def roll_back(self, generation):
        generation = generation or self.live.previous
        if not generation and self.tried():
            return self.return_to(self.live, lambda *_: True)
        target = self.release(generation)
        if generation == len(self.releases):
            raise Refused("WRONG_STATE")
        return self.return_to(target, lambda subject, anchor: anchor <= generation)

    def tried(self):
        return [each for each in self.in_state(*WAITING).values() if each.tried_on]

    def roll_back_skill(self, skill, force):
        def versions(generation):
            return self.release(generation).versions

        numbers = range(len(self.releases), 1, -1)
        brought = [n for n in numbers if versions(n - 1)[skill] != versions(n)[skill] == self.live.versions[skill]]
        update = next((n for n in brought if self.release(n).update), 0)
        if not update and any(skill in each.changes for each in self.tried()):
            return self.return_to(self.live, lambda *_: True)
        undone = (versions(update).items() - versions(update - 1).items()) & self.live.versions.items()
        mix = self.live.versions | {each: versions(update - 1)[each] for each, _ in undone}
        touched = self.subjects(dict(undone))
        has_run = all(
            any(
                name in r.compositions and r.task == self.live.task and all(r.versions[s] == mix[s] for s in USES[name])
                for r in self.releases
            )
            for name in touched.keys() & USES.keys()
        )
        if (
            not (mix.items() - self.live.versions.items()) & self.quarantine
            and not (has_run or force)
            and self.settings["approval"] == "always"
        ):
            raise Refused("WRONG_STATE")
        target, earlier = dataclasses.replace(self.live, versions=mix), len(self.releases)
        while earlier and (versions(earlier).items() & undone or self.same_content(self.release(earlier), target)):
            earlier = self.release(earlier).previous
        spoilt = {n for n in range(update, len(self.releases) + 1) if versions(n).items() & undone}
        adopted = [n for n, each in enumerate(self.anchors["side"]) if each in self.adoptions & spoilt]
        if adopted and "side" in touched:
            del self.anchors["side"][: adopted[-1]]
        return self.return_to(
            dataclasses.replace(target, previous=earlier),
            lambda subject, anchor: subject not in {*touched, *dict(undone)} or anchor not in spoilt,
        )

    def same_content(self, one, other):
        return (one.versions, one.compositions, one.task) == (other.versions, other.compositions, other.task)

    def return_to(self, target, stays):
        if (target.versions.items() - self.live.versions.items()) & self.quarantine:
            raise Refused("QUARANTINED")
        self.quarantine |= self.live.versions.items() - target.versions.items()
        self.releases.append(dataclasses.replace(target, update=False))
        for each in self.tried() and [*self.tried(), *self.in_state("held").values()]:
            each.state = "closed"
        for subject, stack in self.anchors.items():
            is_live = subject in SKILLS or subject in target.compositions
            self.anchors[subject] = [each for each in stack if stays(subject, each)] or [len(self.releases)] * is_live

    def refuse_paused(self):
        if self.paused:
            raise Refused("WRONG_STATE")

    def retire_or_adopt_side(self):
        self.refuse_paused()
        self.add(compositions=self.live.compositions ^ {"side"})
        if "side" in self.live.compositions:
            self.anchors["side"].append(len(self.releases))
            self.adoptions.add(len(self.releases))

    def revise(self, task):
        self.refuse_paused()
        self.add(task=task)
        for each in self.proposals.values():
            each.state = "closed" if each.state in (*IN_QUEUE, *WAITING) else each.state
