"""Trains one skill with soft actor-critic, on the task's shaped reward and the goal of the skill's phase."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from pydantic import Field, PositiveInt

from skill_marshal_core.arrays import Array, namespace, place, to_host
from skill_marshal_core.composition.machine import Program
from skill_marshal_core.ecm.format import Ecm
from skill_marshal_core.policies.surroundings import Images
from skill_marshal_core.schema import Document
from skill_marshal_core.sim.rollout import Moment, rollout
from skill_marshal_core.tasks.driver import Turn
from skill_marshal_core.tasks.spec import Task
from skill_marshal_core.training.actor_critic import ActorCritic, Transitions
from skill_marshal_core.training.checkpoint import Checkpoint
from skill_marshal_core.training.network import Network, optimiser
from skill_marshal_core.training.shaping import compile_shortfall
from skill_marshal_core.training.workbench import MAX_TRAINING_SEED, Workbench, episode_seeds

LONGEST_BURST = 15
ACTOR_PERIOD = 2
"""Updates of the critics for each one of the actor."""


class SacRecipe(Document):
    """The settings of a SAC run. They are stored in the ECM.

    Attributes:
        steps: Control steps to learn from. The last round may pass it.
        episodes: Episodes that run side by side in a round.
        update_ratio: Gradient steps for each control step.
        episode_steps: Cuts an episode short of the task's horizon, for more attempts in the same steps.
        warm_up: Gradient steps before the actor's first, in which only the critics learn.
        bursts: The chance at each step of holding one random action for some steps (Dabney et al., 2021). White
            noise hardly moves an arm, and leaves it in the first local optimum that it finds.
        goal: The predicate that ends the skill's phase.
        shaping: What a step's reward loses for each unit by which `goal` is missed. At 0, it is the task's alone.
        memory: The most control steps kept for replay.
    """

    features: tuple[str, ...] = Field(min_length=1)
    seed: int = Field(ge=0, le=MAX_TRAINING_SEED)
    steps: PositiveInt = 80_000
    episodes: PositiveInt = 16
    episode_steps: PositiveInt | None = None
    update_ratio: float = Field(0.125, gt=0)
    warm_up: int = Field(200, ge=0)
    bursts: float = Field(0.05, ge=0, le=1)
    goal: str | None = None
    shaping: float = Field(2.0, ge=0)
    memory: PositiveInt = 300_000
    hidden: tuple[PositiveInt, ...] = (128, 128)
    learning_rate: float = Field(2e-3, gt=0)
    batch: PositiveInt = 256
    discount: float = Field(0.95, ge=0, lt=1)


def train_sac(
    task: Task,
    recipe: SacRecipe,
    label: str,
    bench: Workbench,
    start: Ecm | None = None,
    lead_in: Program | None = None,
) -> Ecm:
    """Trains a policy for `task`, and returns the mean of the one that SAC explored with.

    Args:
        start: An ECM to fine-tune. Its features and layers replace the recipe's.
        lead_in: The phases before this skill's. They start every other episode and hand over as on the robot.
            The skill starts the rest itself, so that it can also be probed alone.
    """
    torch.manual_seed(recipe.seed)
    network = Network.resume(task, start) if start else Network(task, recipe.features, recipe.hidden)
    learner = _Learner(network, recipe, lead_in)
    provenance = {"method": "sac", "engine": bench.engine, **recipe.model_dump(exclude={"features"})}
    if lead_in:
        provenance["after"] = {skill: ecm.id for skill, ecm in lead_in.ecms.items()}
    checkpoint = Checkpoint(bench.checkpoint, [provenance, network.features, network.parent, task.id])
    if state := checkpoint.load():
        learner.restore(state)
    while learner.steps < recipe.steps:
        seeds = episode_seeds(recipe.seed, learner.episodes, recipe.episodes)
        played = rollout(bench.world, learner, seeds, stop_early=False, watch=learner.learn)
        learner.end_round()
        checkpoint.save(**learner.state())
        bench.report(min(learner.steps, recipe.steps), recipe.steps, played.successes / len(played))
    return network.export(label, provenance)


class _Learner:
    """Drives the episodes, remembers their steps, and learns between them. The first round only gathers."""

    def __init__(self, network: Network, recipe: SacRecipe, lead_in: Program | None) -> None:
        self.task = network.task.changed(
            horizon=min(recipe.episode_steps or network.task.horizon, network.task.horizon)
        )
        self._recipe, self._lead_in = recipe, lead_in
        self._shortfall = compile_shortfall(recipe.goal, self.task.layout) if recipe.goal else None
        self.steps = self.episodes = self._updates = self._updates_from = 0
        self._agent = ActorCritic(network, recipe.hidden, recipe.discount)
        # A large step would wreck a policy that works before the critics can tell.
        actor_rate = recipe.learning_rate / 10 if network.parent else recipe.learning_rate
        self._actor = optimiser(self._agent.actor_parameters, actor_rate)
        self._critics = optimiser(self._agent.critics.parameters(), recipe.learning_rate)
        self._widths = [len(network.columns), self.task.action_size, 1, len(network.columns)]
        self._memory = torch.zeros(recipe.memory, sum(self._widths))

    def start(self, seeds: np.ndarray, like: Array) -> _Learner:
        self._led = place(seeds % 2 == 1 if self._lead_in else np.zeros(len(seeds), bool), like)
        self._earlier = self._lead_in.start(seeds, like) if self._lead_in else None
        self._held, self._hold_for = torch.zeros(len(seeds), self.task.action_size), torch.zeros(len(seeds))
        self._open: tuple[np.ndarray, ...] | None = None
        return self

    def use_images(self, images: Images) -> None:
        if self._earlier is not None:
            self._earlier.use_images(images)

    def act(self, features: Array, active: Array) -> Turn:
        xp, network = namespace(features), self._agent.network
        inputs = to_host(features)[:, network.columns].astype(np.float32)
        if self._open is not None:
            before, action, reward, rows = self._open
            self._remember(np.column_stack([before, action, reward, inputs])[rows])
        actions = place(network.range.stretch(self._explore(torch.from_numpy(inputs)).double().numpy()), features)
        if self._earlier is not None:
            turn = self._earlier.act(features, self._led & active)
            self._led = self._led & ~turn.finished
            actions = xp.where(self._led[:, None], turn.actions, actions)
        self._inputs = inputs
        never = xp.zeros_like(active)
        return Turn(actions, never, never, never * 0)

    @torch.no_grad()
    def _explore(self, inputs: torch.Tensor) -> torch.Tensor:
        starting = (self._hold_for <= 0) & (torch.rand(len(inputs)) < self._recipe.bursts)
        self._held = torch.where(starting[:, None], 2 * torch.rand_like(self._held) - 1, self._held)
        self._hold_for = torch.where(starting, LONGEST_BURST * torch.rand(len(inputs)), self._hold_for - 1)
        drawn, _ = self._agent.sample(self._agent.network.scale(inputs))
        return torch.where(self._hold_for[:, None] > 0, self._held, drawn)

    def learn(self, moment: Moment) -> None:
        """Opens a transition, which the next observation closes, and takes the gradient steps that are due."""
        reward = to_host(moment.frame.reward)
        if self._shortfall:
            reward = reward - self._recipe.shaping * self._shortfall(to_host(moment.frame.features))
        actions = self._agent.network.range.shrink(to_host(moment.turn.actions))
        self._open = (self._inputs, actions, reward, to_host(moment.active))
        while self.episodes and self._updates < (self.steps - self._updates_from) * self._recipe.update_ratio:
            self._update()

    def end_round(self) -> None:
        if not self.episodes:
            self._agent.network.calibrate(self._kept[:, : self._widths[0]].numpy(), whiten=False)
            self._updates_from = self.steps
        self.episodes += self._recipe.episodes

    @property
    def _kept(self) -> torch.Tensor:
        return self._memory[: self.steps]

    def _remember(self, rows: np.ndarray) -> None:
        self._memory[(self.steps + torch.arange(len(rows))) % len(self._memory)] = torch.tensor(rows).float()
        self.steps += len(rows)

    def _update(self) -> None:
        drawn = self._memory[torch.randint(len(self._kept), (self._recipe.batch,))]
        before, action, reward, after = drawn.split(self._widths, dim=1)
        batch, agent = Transitions(before, action, reward[:, 0], after), self._agent
        self._critics.zero_grad()
        agent.critic_loss(batch).backward()
        self._critics.step()
        self._updates += 1
        if self._updates > self._recipe.warm_up and self._updates % ACTOR_PERIOD == 0:
            self._actor.zero_grad()
            agent.actor_loss(batch).backward(inputs=agent.actor_parameters)
            self._actor.step()
        agent.follow()

    def state(self) -> dict[str, Any]:
        parts = [part.state_dict() for part in (self._agent, self._actor, self._critics)]
        counts = [self.steps, self.episodes, self._updates, self._updates_from]
        return {"parts": parts, "counts": counts, "memory": self._kept.clone()}

    def restore(self, state: dict[str, Any]) -> None:
        for part, saved in zip((self._agent, self._actor, self._critics), state["parts"], strict=True):
            part.load_state_dict(saved)
        self.steps, self.episodes, self._updates, self._updates_from = state["counts"]
        self._kept[:] = state["memory"]
