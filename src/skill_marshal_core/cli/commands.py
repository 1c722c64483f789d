"""Lists the commands without loading them, so that each loads only what it uses."""

from typing import NamedTuple


class Entry(NamedTuple):
    """A line of `--help`.

    Attributes:
        function: As `module:name` within this package.
        summary: The first sentence of that function's docstring. A test keeps the two equal.
    """

    function: str
    summary: str


class Group(NamedTuple):
    """A command that has commands of its own, which are `functions` of the module with its name."""

    functions: tuple[str, ...]
    summary: str


COMMANDS = {
    "init": Entry("init:init", "Start a project for a task of your own."),
    "doctor": Entry("doctor:doctor", "Check this machine and its library."),
    "train": Entry("train:train", "Train skills from a script, or with SAC."),
    "import": Entry("importing:import_", "Convert a policy that was trained elsewhere into a skill file (an ECM)."),
    "exporter": Entry("importing:exporter", "Write save_ecm.py, for a model trained under VecNormalize."),
    "adopt": Entry("release:adopt", "Add a new skill or composition, or the shipped release."),
    "probe": Entry("probe:probe", "Run seeded episodes of a composition, or of one ECM alone."),
    "check": Entry("check:check", "Judge a candidate as the governor would, and change nothing."),
    "stress": Entry("stress:stress", "Sweep noise, delay, dynamics and light, and plot where success breaks down."),
    "propose": Entry("propose:propose", "Offer a candidate, to be swapped in if it is accepted."),
    "extend": Entry("propose:extend", "Run more pairs of an inconclusive proposal or of its trial."),
    "withdraw": Entry("release:withdraw", "End a proposal that is queued, running or waiting."),
    "status": Entry("status:status", "Show the release, the governor and the open proposals."),
    "history": Entry("status:history", "List the decisions, then what ran when and who proposed it."),
    "watch": Entry("watch:watch", "Follow the releases, the queue and the decisions until Ctrl-C."),
    "explain": Entry("explain:explain", "Write a verdict's evidence as one self-contained HTML page."),
    "replay": Entry(
        "explain:replay", "Film one seed as a GIF: of a probe, or of a verdict with old and new side by side."
    ),
    "approve": Entry("release:approve", "Activate a proposal that awaits approval."),
    "decline": Entry("release:decline", "Close an open proposal."),
    "rollback": Entry("release:rollback", "Return to an earlier release, or one skill to its previous version."),
    "pause": Entry("release:pause", "Hold all activations."),
    "resume": Entry("release:resume", "End the pause, and activate the proposals that it held, oldest first."),
    "outcome": Entry("fleet:outcome", "Say how a trial's episode ended, where the robot could not tell."),
    "pin": Entry("fleet:pin", "Keep a robot on one generation, whatever goes live."),
    "unpin": Entry("fleet:unpin", "Let a pinned robot follow the live release again."),
    "anchor": Entry("release:anchor", "Name the release that later candidates must also pass against."),
    "pardon": Entry("release:pardon", "Lift an ECM's or a composition's quarantine."),
    "retire": Entry("release:retire", "Take a composition or a skill out of the release."),
    "revise": Entry("release:revise", "Replace a task, and show the release's success under both."),
    "bench": Entry("bench:bench", "Measure the speed of the simulation engines."),
    "verify": Entry("verify:verify", "Check that a fast engine agrees with stock robosuite."),
    "ranges": Entry("ranges:ranges", "Record the simulated ranges of a composition's features."),
    "arm": Entry("bridge:arm", "Let episodes move the real robot."),
    "disarm": Entry("bridge:disarm", "Hold the real robot still, and let no episode start."),
    "clear": Entry("bridge:clear", "End a fault of the robot's bridge, once its cause is gone."),
}
"""`--help` lists them in this order."""

GROUPS = {
    "study": Group(("run", "analyze"), "Run and analyze the paper's study."),
    "episode": Group(("plot", "compare"), "Look into an episode that the robot has recorded."),
    "library": Group(("pull", "verify", "export", "gc"), "Copy, check and tidy a library."),
}
