"""A desk for the rules of governance, where episodes are coins whose bias the candidate's header states."""

import numpy as np

from skill_marshal_core.evaluation.judge import judge
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.governance.adoption import shipped_release
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.library import Library
from skill_marshal_core.sim.engine import Engine
from skill_marshal_core.sim.engines import Choice
from skill_marshal_core.sim.episodes import Episodes
from support import REACH, linear_ecm


def coin(rate, skill=REACH, salt=0):
    task = skill.partition("/")[0] if "/" in skill else "peg_in_hole"
    size, feature = (12, "d") if task == "peg_in_hole" else (7, "robot0_eef_pos")
    weight = np.zeros((size, 1 if feature == "d" else 3))
    ecm = linear_ecm(weight, np.full(size, salt + rate), [feature], task, provenance={"rate": rate})
    return Candidate(skill, content=ecm.content, label=f"{rate:.0%}")


class CoinEngine(Engine):
    """A program succeeds as often as its weakest coin, and one seed is the same luck for all."""

    name = "native"

    def __init__(self):
        self.asked = []

    def choose(self, name, task, episodes):
        return Choice(self, "a test")

    def _run(self, driver, seeds, progress, stop_early):
        self.asked.append(seeds)
        rate = min(ecm.contract.provenance.get("rate", 1) for ecm in driver.ecms.values())
        zeros, last = np.zeros(len(seeds), int), len(driver.composition.phases) - 1
        progress(len(seeds))
        return Episodes(
            seeds, seeds * 617 % 1000 < round(1000 * rate), zeros, zeros + 1, zeros + last, zeros, zeros, zeros > 0
        )

    def close(self):
        pass


class Desk:
    """An writer over a real library, whose `reach` starts as a coin."""

    def __init__(self, folder, rate=0.6, **settings):
        self.library, self.published, self.engine = Library(folder, writable=True), [], CoinEngine()
        self.ledger = self.library.ledger
        self.writer = MonitoredWriter(self.library, Settings(**settings), self.published.append)
        self.execute = self.writer.execute
        first = shipped_release("tester")
        reach = first.skills[0].model_copy(update={"content": coin(rate).content})
        self.execute(first.model_copy(update={"skills": (reach, *first.skills[1:])}))

    def open(self, *candidates, **fields):
        return self.writer.open_case(self.writer.propose(Offer(candidates, **fields)).id)

    def judge(self, case, cache=None, report=None):
        return judge(case, Prober(self.engine, "auto", cache, report))

    def decide(self, *candidates, **fields):
        case = self.open(*candidates, **fields)
        return self.writer.conclude(case, self.judge(case))

    @property
    def generation(self):
        return self.ledger.live().generation

    @property
    def label(self):
        return self.ledger.live().ecms[REACH].label
