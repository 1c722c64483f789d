"""Run by `test_limits.py`: offers what is past each limit, under a cap on memory and time, and prints the refusals."""

import json
import os
import resource
import signal
import sys
from pathlib import Path

from faults import release
from skill_marshal_core.composition.spec import load_composition_file
from skill_marshal_core.ecm.format import MAX_ECM_BYTES
from skill_marshal_core.errors import MarshalError
from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.fleet.monitored_writer import MonitoredWriter
from skill_marshal_core.governance.changes import Pause
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.library import Library
from skill_marshal_core.schema import parse_yaml

SPARE_BYTES, CPU_SECONDS = 64 << 20, 5
SKILL, folder = release.SKILLS[0], Path(sys.argv[1])
GOOD, HUGE = release.ecm(SKILL, 1), bytes(MAX_ECM_BYTES + 1)

writer = MonitoredWriter(Library(folder / "library", writable=True), Settings(max_queue=2))
writer.execute(release.adoption(release.SKILLS, release.composition()))
(folder / "huge").touch()
os.truncate(folder / "huge", 1 << 36)
os.mkfifo(folder / "pipe")


def propose(reason="", **candidate):
    writer.propose(Offer([Candidate(SKILL, **candidate)], reason=reason))


def doubling(first, pair):
    return "\n".join([f"a0: &a0 {first}", *(f"a{n + 1}: &a{n + 1} {pair.replace('*', f'*a{n}')}" for n in range(99))])


CASES = {
    "huge file": lambda: propose(path=str(folder / "huge")),
    "huge upload": lambda: propose(content=HUGE),
    "pipe": lambda: propose(path=str(folder / "pipe")),
    "device": lambda: load_composition_file(Path("/dev/zero")),
    "long label": lambda: propose(content=GOOD, label="x" * 10**6),
    "long reason": lambda: propose(content=GOOD, reason="x" * 10**6),
    "long skill": lambda: writer.propose(Offer([Candidate("x" * 10**7, content=GOOD)])),
    "long selector": lambda: writer.propose(Offer([Candidate(SKILL, content=GOOD)], selector="x" * 10**7)),
    "long command": lambda: writer.execute(Pause(paused=True, reason="x" * 10**6)),
    "full queue": lambda: [propose(content=GOOD) for _ in range(3)],
    "huge YAML file": lambda: load_composition_file(folder / "huge"),
    "huge YAML text": lambda: parse_yaml("#" * 10**7, "text"),
    "many values": lambda: parse_yaml(f"a: [{'0,' * 500_000}]", "text"),
    "deep nesting": lambda: parse_yaml("a: " + "[" * 500_000, "text"),
    "doubling aliases": lambda: parse_yaml(doubling("[0]", "[*, *]"), "text"),
    "doubling merges": lambda: parse_yaml(doubling("{x: 0}", "{<<: [*, *]}"), "text"),
    "doubling text": lambda: parse_yaml(doubling("x" * 9000, "[*, *]"), "text"),
    "circular alias": lambda: parse_yaml("a: &a [*a]", "text"),
    "number in base 60": lambda: parse_yaml("a: 1" + ":1" * 500_000, "text"),
}

mapped = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + SPARE_BYTES,) * 2)
refusals = {}
for name, case in CASES.items():
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # The signal ends the process.
    try:
        case()
    except MarshalError as error:
        refusals[name] = f"{error.code.name}: {error}"
print(json.dumps({"refusals": refusals, "queued": writer.library.ledger.queue_length()}))
