"""Measures what a `certified` verdict on `peg_in_hole` costs, in control steps and in seconds.

scripts/isolated python -m skill_marshal_ros.verdict_benchmark [--beside ANOTHER/CHECKOUT/src]
"""

from __future__ import annotations

import argparse
import json
import os
import tempfile
import time
from pathlib import Path
from statistics import median

import safetensors.numpy

from skill_marshal_core.api.checking import check
from skill_marshal_core.api.connection import submit
from skill_marshal_core.ecm.format import encode_ecm, load_ecm
from skill_marshal_core.evaluation.evidence import Evidence
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.files import shipped_skill
from skill_marshal_core.governance.adoption import shipped_release
from skill_marshal_core.library.library import Library
from skill_marshal_ros.client import Client
from skill_marshal_ros.demo import COMPOSITION, SKILL
from skill_marshal_ros.local_system import LocalSystem

_BETTER = shipped_skill("demo/better")
_LAST_SKILL = f"{COMPOSITION}/place"
_SETTLE_SECONDS = 1.0


def _near_equal(folder: Path) -> Path:
    """A file that acts almost as the shipped last phase does."""
    tensors = safetensors.numpy.load_file(shipped_skill(_LAST_SKILL))
    tensors["layers.0.bias"] += 1e-3
    path = folder / "near.safetensors"
    path.write_bytes(encode_ecm(load_ecm(shipped_skill(_LAST_SKILL)).contract, tensors))
    return path


def _steps_a_pair(evidence: Evidence) -> float:
    return evidence.steps / len(evidence.comparisons[0].seeds)


def _wait_until_ready(client: Client) -> None:
    """Waits until the governor is warm, and until the composition's pool is full if it has pools."""

    def is_ready() -> bool:
        pools = json.loads(client.governor.details_json or "{}").get("precomputed")
        return client.governor.stage == "idle" and (pools is None or pools.get(COMPOSITION) == Settings().precompute)

    client.wait_for(is_ready, "warm governor", 3600)
    time.sleep(_SETTLE_SECONDS)


def _first_proposal(skill: str, file: Path, source: Path | None = None) -> tuple[float, Evidence]:
    """The seconds from the call to the published verdict, with a new governor that runs `source`, and its evidence."""
    with tempfile.TemporaryDirectory() as folder, LocalSystem(Path(folder)) as system:
        if source:
            system.environment["PYTHONPATH"] = os.pathsep.join([str(source.resolve()), os.environ["PYTHONPATH"]])
        system.start("governor")
        _wait_until_ready(client := system.client())
        began = time.perf_counter()
        decision = client.verdict(client.propose(skill, file))
        seconds = time.perf_counter() - began
        system.stop("governor")
        with Library(system.library) as library:
            return seconds, Evidence.model_validate(library.ledger.verdict(decision.decision_id).evidence)


def _report(title: str, values: list[float], digits: int = 0) -> None:
    low, middle, high = (f"{each(values):,.{digits}f}" for each in (min, median, max))
    print(f"{title}: median {middle}, from {low} to {high}, in {len(values)} runs", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--beside", type=Path, help="the src folder of another version, to time in turns with this one")
    options = parser.parse_args()
    runs = range(options.runs)
    with tempfile.TemporaryDirectory() as folder:
        library, near = Path(folder, "library"), _near_equal(Path(folder))
        submit(library, shipped_release("benchmark"))

        def checked(file: Path, skill: str) -> Evidence:
            return Evidence.model_validate(check(file, skill, library, cache=False).evidence)

        _report("check of better, steps", [checked(_BETTER, SKILL).steps for _ in runs])
        _report(
            "check of a near-equal last phase, steps a pair", [_steps_a_pair(checked(near, _LAST_SKILL)) for _ in runs]
        )
        through = [_steps_a_pair(_first_proposal(_LAST_SKILL, near)[1]) for _ in range(3)]
        _report("the same through a governor with a full pool", through)
    sources = [None, options.beside] if options.beside else [None]
    timed = [[_first_proposal(SKILL, _BETTER, source)[0] for source in sources] for _ in runs]
    for source, seconds in zip(sources, zip(*timed, strict=True), strict=True):
        _report(f"better as a first proposal{f', with {source}' if source else ''}, seconds", list(seconds), 2)


if __name__ == "__main__":
    main()
