SHELL := bash
ENTER := source scripts/activate &&
PYTEST := $(ENTER) scripts/isolated pytest --numprocesses 2 --dist loadfile
DONE := .venv/.done
ROS_FILES := CMakeLists.txt package.xml scripts/entry_point.py.in $(wildcard msg/* srv/* action/* launch/*.py config/*.yaml)

.PHONY: demo demo-fleet venv build setup test test-slow test-all lint skills reproduce faults lerobot lerobot-bench metaworld installs clean always
.NOTPARALLEL:

# The tests start hundreds of processes, each of which would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

# A first build compiles the demo's kernels meanwhile.
demo: BUILD_FOR := demo
demo: build
	@$(ENTER) scripts/isolated python -m skill_marshal_ros.demo

demo-fleet: BUILD_FOR := demo
demo-fleet: build
	@$(ENTER) scripts/isolated python -m skill_marshal_ros.fleet_demo

# Only the Python libraries that the nodes and the CLI need, for a workspace that colcon builds.
venv: $(DONE)-run

# Those, and the ROS package.
build: .workspace/.built

# Those, every extra and the test tools.
setup: NEEDS := tests
setup: $(DONE)-test .workspace/.built

test: lint
	$(PYTEST) -m 'not slow' $(ARGS)

test-slow: setup
	$(PYTEST) -m slow $(ARGS)

test-all: lint
	$(PYTEST) $(ARGS)

lint: setup
	$(ENTER) ruff check . && ruff format --check . && mypy && lint-imports

skills: setup
	$(ENTER) python scripts/train_skills.py $(ARGS)

reproduce: setup
	$(ENTER) scripts/reproduce

faults: setup
	$(ENTER) cd test && ../scripts/isolated python -m faults

# LeRobot needs Python 3.12 and NumPy 2, so it runs as a runtime. LEROBOT may name the Python of one that you have.
LEROBOT ?= $(CURDIR)/.workspace/lerobot/bin/python
PYTHON_3_12 ?= python3.12
WITH_LEROBOT = $(ENTER) SKILL_MARSHAL_RUNTIMES="lerobot=$(LEROBOT)" PYTHONPATH="$$PYTHONPATH:test" scripts/isolated

lerobot: setup $(if $(filter file,$(origin LEROBOT)),.workspace/lerobot/.done)
	$(WITH_LEROBOT) pytest -s test/real_lerobot/proof.py $(ARGS)

lerobot-bench: setup $(if $(filter file,$(origin LEROBOT)),.workspace/lerobot/.done)
	$(WITH_LEROBOT) python test/real_lerobot/benchmark.py $(ARGS)

.workspace/lerobot/.done:
	$(PYTHON_3_12) -m venv $(@D)
	$(@D)/bin/pip install --quiet 'lerobot[diffusion,smolvla]==0.7.1' && touch $@

# Meta-World pins a MuJoCo of its own, so it runs as a runtime.
metaworld: setup
	.venv/bin/python -m venv .workspace/metaworld
	.workspace/metaworld/bin/pip install --quiet --requirement requirements/metaworld.txt
	$(ENTER) SKILL_MARSHAL_RUNTIMES="metaworld=$$PWD/.workspace/metaworld/bin/python" \
		scripts/isolated pytest -s test/gym_simulator/test_meta_world.py

installs:
	scripts/check_installs $(ARGS)

clean:
	rm -rf .venv .workspace

# The script runs each time, but writes this file only for a new .venv. Every later stage then runs again.
.venv/.ros: always
	@scripts/make_venv $(NEEDS)

$(DONE)-run: .venv/.ros setup.py requirements/ros-wheels.txt
	@scripts/setup run && touch $@

$(DONE)-test: $(DONE)-run requirements/test.txt
	@scripts/setup test && touch $@

.workspace/.built: $(DONE)-run $(ROS_FILES)
	@scripts/setup build $(BUILD_FOR) && mkdir -p .workspace && touch $@
