"""Programs that were written against a release keep working, and our own code uses none of the old paths."""

import importlib
import re
from pathlib import Path

import pytest

from skill_marshal_core._moved import LEFT, MOVED
from skill_marshal_core.composition.spec import load_composition
from small import adopt_pair, constant


@pytest.mark.parametrize("old", MOVED)
def test_each_old_path_imports(old):
    names = vars(importlib.import_module(f"skill_marshal_core.{old}"))
    assert "__path__" in names or [name for name in names if not name.startswith("__")]


@pytest.mark.parametrize("path", LEFT)
def test_a_name_that_left_its_module_is_still_there(path):
    module = importlib.import_module(f"skill_marshal_core.{path}")
    assert all(hasattr(module, place.partition("=")[0]) for place in LEFT[path]) and not hasattr(module, "never")


def test_no_code_of_ours_uses_an_old_path():
    old = re.compile("|".join(rf"skill_marshal_core\.{re.escape(name)}\b" for name in MOVED))
    assert [path for path in (Path(__file__).parents[1] / "src").rglob("*.py") if old.search(path.read_text())] == []


def test_a_released_program_still_runs(tmp_path):
    from skill_marshal_core.governance.authority import Authority
    from skill_marshal_core.governance.certified import attempt_tests, stream_seeds
    from skill_marshal_core.governance.commands import Rollback
    from skill_marshal_core.governance.judge import judge
    from skill_marshal_core.governance.probes import Prober
    from skill_marshal_core.governance.releases import roll_back
    from skill_marshal_core.governance.settings import Settings

    from skill_marshal_core.governance.intake import Candidate, Offer
    from skill_marshal_core.library.library import Library
    from skill_marshal_core.library.records import EpisodeRecord

    adopt_pair(tmp_path / "library")
    with Library(tmp_path / "library", writable=True) as library:
        authority = Authority(library, Settings(selector="naive"))
        case = authority.open_case(authority.propose(Offer([Candidate("one", content=constant(0.1))])).id)
        assert case.matchups[0].candidate.ecms["one"].content == constant(0.1)
        decision = authority.conclude(case, judge(case, Prober(None, "auto", None)))
        authority.add_episode(
            EpisodeRecord(generation=2, release_id=decision.id, composition="pair", outcome="success")
        )
        with library.ledger.transaction():
            assert roll_back(library.ledger, Rollback()).generation == 3
    assert [test.threshold for test in attempt_tests(Settings(), 1, 1)] == [-0.05, 0.1]
    assert len(stream_seeds("a", 0, 3)) == 3


def test_the_released_ids_have_not_changed():
    composition = load_composition("pick")
    assert (composition.id[:16], composition.task.id[:16]) == ("07e1226d98c9431a", "02034143d3cdafa2")
