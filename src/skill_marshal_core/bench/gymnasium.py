"""Times probes of PushT beside a bare Gymnasium loop: `python -m skill_marshal_core.bench.gymnasium`.

The bare loop has no policy. It replays the probe's own actions, so all but `reset` and `step` counts as our cost.
"""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
import typer

from skill_marshal_core.composition.machine import Program
from skill_marshal_core.composition.spec import atomic
from skill_marshal_core.ecm.format import parse_ecm
from skill_marshal_core.ecm.save_ecm import encode
from skill_marshal_core.sim import modules
from skill_marshal_core.sim.action_range import action_range
from skill_marshal_core.sim.engine import usable_cores
from skill_marshal_core.sim.engines import Engines
from skill_marshal_core.sim.gym.world import GymnasiumWorld
from skill_marshal_core.sim.rollout import Moment, rollout
from skill_marshal_core.tasks.spec import Task, load_task

OBSERVATIONS = ("state", "pixels_agent_pos")
_HIDDEN = 64


def push_t(observation: str, horizon: int) -> Task:
    """PushT with one of its kinds of observation. The module `gym_pusht` must be allowed."""
    named = {"name": "push_t", "simulator": "gymnasium", "environment": "gym_pusht:gym_pusht/PushT-v0"}
    return load_task({**named, "options": {"obs_type": observation}, "horizon": horizon, "success": "any"})


def untrained(task: Task) -> Program:
    """A small random network that acts all over the table. If the task has pixels, it reads them at every step."""
    rng, width = np.random.default_rng(0), task.layout.width
    header: dict[str, Any] = {"task": task.name, "features": [*task.images, *task.features], "output": "tanh"}
    tensors = {"input_mean": np.full(width, 256.0), "input_std": np.full(width, 128.0), **action_range(task).tensors}
    if not task.images:
        header["activation"] = "relu"
        for number, shape in enumerate([(_HIDDEN, width), (task.action_size, _HIDDEN)]):
            tensors[f"layers.{number}.weight"] = rng.normal(0, shape[1] ** -0.5, shape)
            tensors[f"layers.{number}.bias"] = np.zeros(shape[0])
    tensors = {name: tensor.astype(np.float32) for name, tensor in tensors.items()}
    if task.images:
        terms, tensors["onnx"] = _sighted(task, rng)
        header |= terms
    return Program(atomic(task), {"atomic": parse_ecm(encode(header, tensors))})


def _sighted(task: Task, rng: np.random.Generator) -> tuple[dict[str, Any], np.ndarray]:
    """The contract's terms and the graph of one linear layer on the pixels and the state."""
    import onnx

    ((name, camera),) = task.images.items()
    shapes = {"image": [1, 1, *camera.shape], "state": [1, task.layout.width], "action": [1, task.action_size]}
    node, nodes, weights = onnx.helper.make_node, [], []
    for port in ("image", "state"):
        count = int(np.prod(shapes[port]))
        matrix = rng.normal(0, count**-0.5, (count, task.action_size)).astype(np.float32)
        weights.append(onnx.numpy_helper.from_array(matrix, f"{port}_weight"))
        nodes.append(node("Flatten", [port], [f"{port}_row"]))
        nodes.append(node("MatMul", [f"{port}_row", f"{port}_weight"], [f"{port}_term"]))
    nodes.append(node("Add", ["image_term", "state_term"], ["action"]))
    ports = [onnx.helper.make_tensor_value_info(port, onnx.TensorProto.FLOAT, shape) for port, shape in shapes.items()]
    graph = onnx.helper.make_graph(nodes, "policy", ports[:2], ports[2:], weights)
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    image, state, action = ({"name": port, "shape": shape} for port, shape in shapes.items())
    image |= {"feature": name, "pixels": camera.size, "axes": "thwc"}
    wiring = {"observations": [state], "images": [image], "action": action, "action_size": task.action_size}
    terms = {"format": 4, "images": {name: camera.model_dump(mode="json")}, "onnx": wiring}
    return terms, np.frombuffer(model.SerializeToString(), np.uint8)


def recorded_actions(program: Program, seeds: np.ndarray) -> list[list[np.ndarray]]:
    """The actions of each seed's episode."""
    actions: list[list[np.ndarray]] = [[] for _ in seeds]

    def keep(moment: Moment) -> None:
        for row in np.flatnonzero(moment.active):
            actions[row].append(moment.turn.actions[row].astype(np.float32))

    rollout(GymnasiumWorld(program.task), program, seeds, watch=keep)
    return actions


def bare_loop(env: Any, seeds: np.ndarray, actions: list[list[np.ndarray]]) -> np.ndarray:
    """Replays `actions`, and returns each episode's sum of rewards."""
    rewards = np.zeros(len(seeds))
    for row, seed in enumerate(seeds):
        env.reset(seed=int(seed))
        rewards[row] = sum(env.step(action)[1] for action in actions[row])
    return rewards


def _timed(clock: Callable[[], float], work: Callable[..., object], *arguments: object) -> float:
    began = clock()
    work(*arguments)
    return clock() - began


def measure(task: Task, episodes: int, rounds: int, cores: int) -> dict[str, float]:
    """Medians over `rounds`: the CPU microseconds of a step, bare and ours, their ratio, and what `cores` gain."""
    import gymnasium

    program, seeds = untrained(task), np.arange(episodes)
    actions, env = recorded_actions(program, seeds), gymnasium.make(task.environment, **task.options)
    with Engines(1) as one, Engines(cores) as every:
        engine = one.choose("auto", task, episodes).engine
        if not np.allclose(engine.run(program, seeds).reward, bare_loop(env, seeds, actions)):
            raise RuntimeError("the bare loop does not run the probe's episodes")
        sides = ((bare_loop, env, seeds, actions), (engine.run, program, seeds))
        times = np.array([[_timed(time.process_time, *side) for side in sides] for _ in range(rounds)])
        bare, ours = np.median(times, axis=0) * 1e6 / sum(map(len, actions))
        found = {"bare": bare, "ours": ours, "ratio": np.median(times[:, 1] / times[:, 0])}
        if cores > 1:
            spread, more = every.choose("auto", task, episodes).engine, np.arange(episodes * cores)
            spread.run(program, more)
            runs = [[_timed(time.perf_counter, each.run, program, more) for each in (engine, spread)] for _ in times]
            found["gain"] = np.median([alone / shared for alone, shared in runs])
    return found


def main(
    episodes: Annotated[int, typer.Option(min=1, help="Episodes in each round.")] = 32,
    horizon: Annotated[int, typer.Option(min=1, help="Control steps in an episode.")] = 100,
    rounds: Annotated[int, typer.Option(min=1, help="Rounds, in which the two sides take turns.")] = 5,
    cores: Annotated[int, typer.Option(min=0, help="Cores to compare with one; 0 for all, and 1 to skip that.")] = 0,
) -> None:
    """Time probes of PushT beside a bare Gymnasium loop. It needs: pip install gym-pusht onnx onnxruntime"""
    os.environ[modules.VARIABLE], cores = "gym_pusht", cores or usable_cores()
    for observation in OBSERVATIONS:
        found = measure(push_t(observation, horizon), episodes, rounds, cores)
        gain = f"; {cores} cores are {found['gain']:.2f} times as fast as one" if cores > 1 else ""
        steps = f"bare {found['bare']:.0f} µs a step, ours {found['ours']:.0f}"
        print(f"{observation}: {steps} ({found['ratio'] - 1:+.1%}){gain}")


if __name__ == "__main__":
    typer.run(main)
