SHELL := bash
ENTER := source scripts/activate &&
PYTEST := $(ENTER) scripts/isolated pytest --numprocesses 2 --dist loadfile
DONE := .venv/.done
ROS_FILES := CMakeLists.txt package.xml scripts/entry_point.py.in $(wildcard msg/* srv/* action/* launch/*.py config/*.yaml)

.PHONY: demo setup test test-slow test-all lint skills reproduce faults installs clean
.NOTPARALLEL:

# The tests start hundreds of processes, each of which would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

demo: .workspace/.built
	@$(ENTER) scripts/isolated python -m skill_marshal_ros.demo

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

installs:
	scripts/check_installs $(ARGS)

clean:
	rm -rf .venv .workspace

$(DONE)-run: setup.py requirements/ros-wheels.txt
	@scripts/setup run && touch $@

$(DONE)-test: $(DONE)-run requirements/test.txt
	@scripts/setup test && touch $@

.workspace/.built: $(DONE)-run $(ROS_FILES)
	@scripts/setup build && mkdir -p .workspace && touch $@
