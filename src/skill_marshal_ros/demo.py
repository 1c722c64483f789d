"""`make demo`: a robot keeps working while one update is rejected and another is swapped in."""

from __future__ import annotations

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from skill_marshal_core.errors import MarshalError
from skill_marshal_core.files import shipped_skill
from skill_marshal_ros.client import Client
from skill_marshal_ros.local_system import LocalSystem

COMPOSITION, SKILL = "peg_in_hole", "peg_in_hole/reach"
EPISODES = 20

CONSOLE = Console(markup=False, highlight=False)


def _outcomes(client: Client, generation: int) -> list[str]:
    return [episode.outcome for episode in list(client.episodes.values()) if episode.generation == generation]


def _watch(client: Client, generation: int) -> float:
    """Waits for enough episodes of a generation, shows them, and returns their success rate."""
    with CONSOLE.status("") as spinner:
        while (seen := len(_outcomes(client, generation))) < EPISODES:
            spinner.update(f"the robot runs generation {generation}: {seen} of {EPISODES} episodes")
            client.wait_for(lambda: len(_outcomes(client, generation)) > seen, "episode")
    successes = [outcome == "success" for outcome in _outcomes(client, generation)]
    marks = Text.assemble(*(("+", "green") if success else ("-", "red") for success in successes))
    CONSOLE.print(f"generation {generation}:", marks, f"{sum(successes)} of {len(successes)} episodes succeeded\n")
    return sum(successes) / len(successes)


def propose(client: Client, path: Path) -> Any:
    """Proposes a file, and shows and returns its verdict."""
    CONSOLE.print(f"Proposing '{path.stem}' for {SKILL}, while the work goes on.")
    started = time.monotonic()
    with CONSOLE.status("probing"):
        decision = client.verdict(client.propose(SKILL, path, actor="demo"), timeout=900)
    show_verdict(decision, started)
    return decision


def show_verdict(decision: Any, started: float) -> None:
    verdict = Text(decision.verdict.upper(), "bold green" if decision.verdict == "accept" else "bold red")
    CONSOLE.print(verdict, f"after {time.monotonic() - started:.0f} s: {decision.reason.partition(': ')[2]}.\n")


def _play(system: LocalSystem) -> bool:
    CONSOLE.print("Starting the governor, the version server, the scheduler and a simulated robot.\n")
    for node in ("governor", "version_server", "scheduler"):
        system.start(node)
    system.start("sim_robot", loop=COMPOSITION, first_seed=0)
    client = system.client()
    before = _watch(client, 1)
    if [propose(client, shipped_skill(f"demo/{name}")).verdict for name in ("worse", "better")] != ["reject", "accept"]:
        return False
    after = _watch(client, 2)
    lost = sum(episode.outcome == "aborted" for episode in list(client.episodes.values()))
    stopped = sum(process.poll() is not None for process in system.processes.values())
    CONSOLE.print(
        f"The success rate went from {before:.0%} to {after:.0%}. "
        f"Of {len(client.episodes)} episodes {lost} were lost, and {stopped} nodes stopped."
    )
    return after > before and not lost and not stopped


def perform(play: Callable[[LocalSystem], bool]) -> None:
    """Runs a demo on a system of its own. If it returns false, the nodes' logs are shown, and the exit is a failure."""
    with tempfile.TemporaryDirectory(prefix="skill_marshal_demo_") as folder, LocalSystem(Path(folder)) as system:
        try:
            if play(system):
                return
        except MarshalError as error:
            print(error, file=sys.stderr)
        except KeyboardInterrupt:
            sys.exit(130)
        for node in system.processes:
            print(f"\nThe log of {node}:\n{system.log(node)}", file=sys.stderr)
        sys.exit("The demo did not go as it should.")


def main() -> None:
    perform(_play)


if __name__ == "__main__":
    main()
