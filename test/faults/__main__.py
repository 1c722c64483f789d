"""Tries every fault, and writes the table of `docs/faults.md`. From `test/`: ../scripts/isolated python -m faults"""

import argparse
import contextlib
import multiprocessing
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from faults.drills import Bench, drills
from support import needs_isolation

PAGE = Path(__file__).parents[2] / "docs" / "faults.md"


def table(chosen):
    rows = ["| Fault | Times tried | Lost |", "| --- | --- | --- |"]
    for drill in chosen:
        lost = "; ".join(drill.losses) or "nothing"
        rows.append(f"| {drill.fault} | {drill.tries:,} | {lost} |")
    return "\n\n".join(["\n".join(rows), *(note for drill in chosen for note in drill.notes)])


def try_all(drill):
    with contextlib.closing(Bench()) as bench:
        for function, *arguments in drill.trials:
            started, label = time.monotonic(), ", ".join(f"{getattr(a, '__name__', a)!s:.60}" for a in arguments)
            try:
                drill.notes += filter(None, [bench.run(drill.setup, function, *arguments)])
                outcome = "nothing lost"
            except Exception as error:
                outcome = f"LOST: {error!r}"
                drill.losses.append(f"{error} ({label})")
            print(f"{function.__name__}({label}): {outcome}, {time.monotonic() - started:.1f} s", flush=True)
    return drill


def main():
    keys = [drill.key for drill in drills(0)]
    parser = argparse.ArgumentParser(prog="python -m faults", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=keys, default=keys, help="Run these, and leave the page alone.")
    parser.add_argument("--seed", type=int, default=0, help="Draws the order of kills, their moments and the damage.")
    parser.add_argument("--jobs", type=int, choices=range(1, 9), default=2, help="Systems that run side by side.")
    given = parser.parse_args()
    if needs_isolation.args[0]:
        parser.error(needs_isolation.kwargs["reason"])
    chosen = [drill for drill in drills(given.seed) if drill.key in given.only]
    with ProcessPoolExecutor(given.jobs, multiprocessing.get_context("fork")) as pool:
        longest_first = pool.map(try_all, sorted(chosen, key=lambda drill: -drill.tries))
        chosen = sorted(longest_first, key=lambda drill: keys.index(drill.key))
    print(f"\n{table(chosen)}")
    if len(chosen) == len(keys):
        between_marks = re.compile(r"(?<=<!-- make faults -->\n).*(?=<!-- end -->)", re.DOTALL)
        PAGE.write_text(between_marks.sub(lambda _: f"{table(chosen)}\n", PAGE.read_text()))
    sys.exit(any(drill.losses for drill in chosen))


if __name__ == "__main__":
    main()
