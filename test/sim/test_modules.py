"""A task names its modules, and only the operator allows them."""

import sys

import pytest

from skill_marshal_core.errors import Code
from skill_marshal_core.sim.modules import VARIABLE
from skill_marshal_core.sim.stock.world import StockWorld
from skill_marshal_core.sim.versions import software
from skill_marshal_core.tasks.spec import load_task
from support import refusal


def test_an_importable_module_is_not_run_unless_it_is_allowed(tmp_path, monkeypatch):
    (tmp_path / "stranger.py").write_text("raise ValueError('it ran')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delenv(VARIABLE, raising=False)
    stored = load_task("pick").changed(modules=["stranger"])
    unsized = {**stored.model_dump(exclude={"features"}), "modules": ["stranger"]}
    for function, task in ((StockWorld, stored), (load_task, unsized)):
        assert f"its file's path to ${VARIABLE}" in refusal(Code.BAD_CONFIG, function, task)
    monkeypatch.setenv(VARIABLE, "stranger")
    assert "cannot import stranger: ValueError: it ran" in refusal(Code.BAD_CONFIG, StockWorld, stored)


@pytest.mark.parametrize(("file", "cause"), [("lost.py", "it does not exist"), ("json.py", "give yours another")])
def test_a_path_must_be_what_its_name_imports(file, cause, tmp_path, monkeypatch):
    (tmp_path / "json.py").touch()
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv(VARIABLE, str(tmp_path / file))
    assert cause in refusal(Code.BAD_CONFIG, StockWorld, load_task("pick").changed(modules=[file[:-3]]))


def test_an_edit_of_a_module_outdates_cached_probes(tmp_path, monkeypatch):
    monkeypatch.setenv(VARIABLE, str(tmp_path / "mine.py"))
    keys = []
    for code in ("friction = 1", "friction = 2"):
        (tmp_path / "mine.py").write_text(code)
        keys.append(software.__wrapped__("native"))
    assert [name for name in keys[0] if keys[0][name] != keys[1][name]] == ["module mine"]
