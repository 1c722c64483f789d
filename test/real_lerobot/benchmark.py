"""Times default-size ACT in a probe, beside a plain loop of one episode at a time. `make lerobot-bench` runs it.

The plain loop has the same simulator, renders as seldom, and asks LeRobot's own policy on all of torch's threads.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

from camera_skills import WRIST
from command_line import run
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.format import load_ecm
from skill_marshal_core.policies.planner import Plan, Planner, Query
from skill_marshal_core.runtimes.process import RuntimeProcess
from skill_marshal_core.sim.engine import usable_cores
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.rollout import rollout
from skill_marshal_core.sim.worlds import open_world
from skill_marshal_core.tasks.spec import load_task

STATE, IMAGE, FEATURE = "observation.state", "observation.images.wrist", f"{WRIST}_image"


class PlainPlanner(Planner):
    def __init__(self, lerobot):
        self._lerobot = lerobot

    def plan(self, queries):
        states, images = zip(*((np.float32(each.history[0]), each.images[FEATURE][0]) for each in queries), strict=True)
        observations = {STATE: np.array(states), IMAGE: np.array(images)}
        return list(map(Plan, self._lerobot.call("plan_singly", 600, observations=observations)))


def compare(title, unit, count, rounds, plain, ours):
    """Prints the median times of two ways to do the same `count` of work. Both are warm, and they take turns."""
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        plain()
        between = time.perf_counter()
        ours()
        times.append((between - started, time.perf_counter() - between))
    theirs, our = 1000 * np.median(times, axis=0) / count
    print(f"{title}: plain {theirs:.1f} ms {unit}, ours {our:.1f}: {theirs / our:.2f} times as fast", flush=True)


def main(folder, options):
    rng, checkpoint, task_file = np.random.default_rng(0), folder / "pretrained_model", folder / "task.yaml"
    lerobot = RuntimeProcess("lerobot", Path(__file__).with_name("lerobot_side.py"))
    states, images = rng.normal(size=(32, 1, 5)), rng.integers(0, 256, (32, 1, 84, 84, 3), np.uint8)
    data = {STATE: states, IMAGE: images[0], "action": rng.uniform(-0.2, 0.2, (32, 7))}
    settings = {"pretrained_backbone_weights": None}
    lerobot.call("save", 600, folder=str(checkpoint), kind="act", settings=settings, data=data)
    lerobot.call("load", 600, folder=str(checkpoint))
    task_file.write_text(yaml.safe_dump({"base": "pick", "cameras": {WRIST: [84, 84]}}))
    wiring = [f"--input={STATE}=robot0_eef_pos,robot0_gripper_qpos", f"--input={IMAGE}={FEATURE}"]
    code, said = run("import", checkpoint, "--task", task_file, *wiring, "--chunk", options.chunk, "-o", folder / "act")
    assert code == 0, said

    task, seeds = load_task(str(task_file)), np.arange(options.episodes)
    ours, plain = (Program(atomic(task), {"atomic": load_ecm(folder / "act")}) for _ in range(2))
    plain.policies["atomic"].planner = PlainPlanner(lerobot)
    queries = [Query(state, {FEATURE: image}, [], 0, 0) for state, image in zip(states, images, strict=True)]
    planning = [lambda each=each: each.policies["atomic"].planner.plan(queries) for each in (plain, ours)]
    np.testing.assert_allclose(*([plan.actions[: options.chunk] for plan in each()] for each in planning), atol=1e-5)
    print(f"{usable_cores()} cores, {ours.planners[0].software()}")
    compare("inference alone", "a chunk", len(queries), 2 * options.rounds - 1, *planning)

    with Engines() as engines:
        engine, world = engines.choose(options.engine, task, len(seeds)).engine, open_world(task, options.engine)
        engine.warm_up(ours, len(seeds))
        for seed in seeds if engine.name == "native" else seeds[:1]:
            world.reset(seed[None])
        compare(
            f"end to end on {engine.name}, chunks of {options.chunk}",
            "an episode",
            len(seeds),
            options.rounds,
            lambda: [rollout(world, plain, seed[None]) for seed in seeds],
            lambda: engine.run(ours, seeds),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engine", choices=["native", "stock"], default="native")
    parser.add_argument("--chunk", type=int, default=10, help="Actions used from each plan.")
    parser.add_argument("--episodes", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=3)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args())
