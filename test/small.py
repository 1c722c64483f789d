"""A release of two one-layer skills whose episodes take four steps, for tests that are not about physics."""

import numpy as np

from skill_marshal_core.api.connection import submit
from skill_marshal_core.composition.spec import build_composition
from skill_marshal_core.evaluation.judge import judge
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.governance.changes import Adopt, FirstVersion
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.library import Library
from skill_marshal_core.schema import parse_yaml
from support import linear_ecm

PAIR = """name: pair
task: peg_in_hole
phases:
  - {name: one, skill: one, max_steps: 2}
  - {name: two, skill: two, max_steps: 2}
"""


def constant(action):
    """The file of an ECM whose every action is `action`."""
    return linear_ecm(np.zeros((12, 1)), np.full(12, action), ["d"]).content


def adopt_pair(folder):
    skills = tuple(FirstVersion(skill=skill, content=constant(0), label="first") for skill in ("one", "two"))
    composition = build_composition(parse_yaml(PAIR, "pair"), "pair")
    submit(folder, Adopt(skills=skills, compositions=(composition,), actor="founder"))


def decide(folder, action, selector="naive", engines=None, **settings):
    """Has `constant(action)` judged as the skill `one`, in this process. Only a selector that probes needs engines."""
    with Library(folder, writable=True) as library:
        writer = MonitoredWriter(library, Settings(selector=selector, **settings))
        offer = Offer([Candidate("one", content=constant(action), label=f"at {action}")], actor="trainer")
        case = writer.open_case(writer.propose(offer).id)
        return writer.conclude(case, judge(case, Prober(engines, "native", library.probe_cache)))
