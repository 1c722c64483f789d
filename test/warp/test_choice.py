"""Which engine is picked, with the GPU and the compile faked."""

import logging
import subprocess
import sys
from types import SimpleNamespace

import pytest

from skill_marshal_core.bench.workload import untrained
from skill_marshal_core.cli import doctor
from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.probes import Prober
from skill_marshal_core.sim.engines import WARP_EPISODES_PER_CORE, Engines
from skill_marshal_core.sim.warp import gpu
from skill_marshal_core.sim.warp.compilation import Compiler
from skill_marshal_core.sim.warp.dossier import Dossier, Outcome
from skill_marshal_core.sim.warp.qualification import Qualifier
from skill_marshal_core.tasks.spec import load_task

PICK = load_task("pick")
ENOUGH = 2 * WARP_EPISODES_PER_CORE


@pytest.fixture
def chooser():
    with Engines(workers=2) as opened:
        yield opened


@pytest.fixture
def card(monkeypatch, tmp_path):
    """A usable GPU on which `pick` has qualified.

    Its `compilation` is what is pending, `asked` lists the tasks that wanted kernels, and `tried` the drivers that
    a qualification was to start with.
    """
    state = SimpleNamespace(compilation=None, asked=[], tried=[])
    monkeypatch.setattr("skill_marshal_core.sim.warp.dossier.cache_folder", lambda: tmp_path)
    monkeypatch.setattr(Qualifier, "_start", lambda _, task, drivers, dossier: state.tried.extend(drivers.values()))
    monkeypatch.setattr(gpu, "gpu_name", lambda: "Test Card")
    monkeypatch.setattr(gpu, "why_no_gpu", lambda: None)
    monkeypatch.setattr(Compiler, "pending", lambda _, task: state.asked.append(task.name) or state.compilation)
    store(PICK, passed=True)
    return state


def store(task, passed):
    dossier = Dossier.of(task, gpu.DEVICE)
    dossier.end_try(dossier.begin_try(), Outcome(passed=passed, detail="the figures"))


def picked(chooser, name="auto", task=PICK, episodes=ENOUGH):
    engine, reason = chooser.choose(name, task, episodes)
    return engine.name, reason


def test_auto_without_a_gpu_imports_neither_torch_nor_warp(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    script = (
        "import sys\n"
        "from skill_marshal_core.sim.engines import Engines\n"
        "from skill_marshal_core.tasks.spec import load_task\n"
        "engine, reason = Engines(1).choose('auto', load_task('pick'), 100_000)\n"
        "print(engine.name, reason, sorted({'torch', 'warp', 'mujoco_warp'} & set(sys.modules)))"
    )
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.strip() == "native no NVIDIA GPU was found []"


def test_auto_takes_the_gpu_only_for_a_batch_that_pays(chooser, card):
    assert picked(chooser, episodes=ENOUGH - 1) == ("native", f"the GPU pays only from {ENOUGH} episodes")
    assert card.asked == []
    assert picked(chooser)[0] == "warp"


def test_native_serves_until_the_kernels_are_ready(chooser, card, caplog):
    card.compilation = SimpleNamespace(failure=None)
    with caplog.at_level(logging.INFO, "skill_marshal.sim"):
        assert picked(chooser)[0] == "native"
    assert "still being compiled" in caplog.text
    card.compilation = None
    assert picked(chooser)[0] == "warp"


def test_a_failed_compile_is_the_reason_for_native(chooser, card):
    card.compilation = SimpleNamespace(failure="no compiler")
    assert picked(chooser) == ("native", "no compiler")


def test_a_task_that_disagrees_needs_warp_by_name(chooser, card):
    store(stack := load_task("stack"), passed=False)
    assert picked(chooser, task=stack) == ("native", "stack failed its qualification for warp: the figures")
    assert picked(chooser, "warp", stack)[0] == "warp"
    assert card.tried == []


def test_native_serves_until_the_program_being_probed_has_qualified_its_task(chooser, card):
    program = untrained(PICK.changed(name="own", features={"cube_pos": 3}))
    assert "no policy is at hand" in picked(chooser, task=program.task)[1]
    prober = Prober(chooser, "auto", None)
    assert prober.attempt_engine(program, ENOUGH, None).name == "native"
    assert card.tried == [program]
    store(program.task, passed=True)
    assert prober.attempt_engine(program, ENOUGH, None).name == "warp"
    assert prober.attempt_engine(program, ENOUGH, "native").name == "native"


@pytest.mark.parametrize("name", ["auto", "warp"])
def test_an_unsupported_controller_runs_on_stock(chooser, card, name):
    engine, reason = picked(chooser, name, PICK.changed(controller={"type": "JOINT_POSITION"}, action_size=8))
    assert engine == "stock"
    assert "not JOINT_POSITION" in reason


def test_warp_without_a_gpu_warns(chooser, monkeypatch, caplog):
    monkeypatch.setattr(gpu, "gpu_name", lambda: None)
    assert picked(chooser, "warp")[0] == "warp"
    assert "warp runs on the CPU" in caplog.text


def test_missing_packages_say_how_to_install_them(chooser, monkeypatch):
    monkeypatch.setattr(gpu, "gpu_name", lambda: "Test Card")
    monkeypatch.setattr(gpu, "PACKAGES", ("absent_package",))
    engine, reason = picked(chooser)
    assert engine == "native"
    assert 'pip install ".[gpu]"' in reason
    with pytest.raises(MarshalError, match=r'absent_package; run pip install "\.\[gpu\]" in a clone') as caught:
        chooser.choose("warp", PICK, 1)
    assert caught.value.code == Code.UNAVAILABLE


def test_a_cpu_build_of_torch_is_named(chooser, monkeypatch):
    monkeypatch.setattr(gpu, "gpu_name", lambda: "Test Card")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    engine, reason = picked(chooser)
    assert engine == "native"
    assert "install a CUDA build" in reason


def test_doctor_shows_each_qualification_of_this_card(card, monkeypatch):
    assert doctor._warp()[:2] == ("ok", "pick passed its qualification for warp: the figures")
    store(load_task("stack"), passed=False)
    status, detail, _ = doctor._warp()
    assert (status, detail.splitlines()[1]) == ("absent", "stack failed its qualification for warp: the figures")
    monkeypatch.setattr(gpu, "gpu_name", lambda: "Another Card")
    assert doctor._warp().detail == "no task is qualified for this GPU yet"
