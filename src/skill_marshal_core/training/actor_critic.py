"""The updates of soft actor-critic (Haarnoja et al., 2018), with twin critics and a learned temperature."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch

from skill_marshal_core.training.network import Network

LOG_STD_RANGE = (-5.0, 1.0)
FINE_TUNING_LOG_STD = -1.5
"""A policy that already works explores close to what it does."""
FIRST_LOG_TEMPERATURE = -4.0
TARGET_RATE = 0.05
"""The share of the way that the target critics move toward the critics at each update."""


class Transitions(NamedTuple):
    """Steps of experience: (n, inputs), (n, actions), (n,) and (n, inputs). Inputs are not scaled."""

    before: torch.Tensor
    action: torch.Tensor
    reward: torch.Tensor
    after: torch.Tensor


class TwinCritics(torch.nn.Module):
    """Two Q-networks, whose values come as one array (2, n)."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.twins = torch.nn.ModuleList(torch.nn.Sequential() for _ in range(2))
        for twin in self.twins:
            for a, b in pairwise(sizes[:-1]):
                twin.extend([torch.nn.Linear(a, b), torch.nn.ReLU()])
            twin.append(torch.nn.Linear(*sizes[-2:]))

    def forward(self, scaled: torch.Tensor, action: torch.Tensor) -> torch.Tensor:
        x = torch.cat([scaled, action], dim=1)
        return torch.stack([twin(x)[:, 0] for twin in self.twins])


class ActorCritic(torch.nn.Module):
    """A Gaussian policy around `network`, squashed into [-1, 1], and the critics that train it."""

    def __init__(self, network: Network, critic_hidden: Sequence[int], discount: float) -> None:
        super().__init__()
        last = network.layers[-1]
        self.network, self._discount = network, discount
        self.spread = torch.nn.Linear(last.in_features, last.out_features)
        torch.nn.init.zeros_(self.spread.weight)
        torch.nn.init.constant_(self.spread.bias, FINE_TUNING_LOG_STD if network.parent else 0.0)
        self.log_temperature = torch.nn.Parameter(torch.tensor(FIRST_LOG_TEMPERATURE))
        self.critics = TwinCritics([len(network.columns) + last.out_features, *critic_hidden, 1])
        self.targets = copy.deepcopy(self.critics).requires_grad_(False)

    @property
    def actor_parameters(self) -> list[torch.Tensor]:
        return [*self.network.parameters(), *self.spread.parameters(), self.log_temperature]

    def sample(self, scaled: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Draws actions (n, size), and gives their log-densities (n,)."""
        hidden = self.network.trunk(scaled)
        centre, log_std = self.network.layers[-1](hidden), self.spread(hidden).clamp(*LOG_STD_RANGE)
        if self.network.output == "linear":
            # The squashing must give the clipped output back. The gradient passes as if nothing were clipped.
            centre = centre + (centre.clamp(-0.99, 0.99).atanh() - centre).detach()
        noise = torch.randn_like(centre)
        action = (centre + log_std.exp() * noise).tanh()
        log_density = -0.5 * (noise.square() + math.log(2 * math.pi)) - log_std - (1 + 1e-6 - action.square()).log()
        return action, log_density.sum(dim=1)

    def critic_loss(self, batch: Transitions) -> torch.Tensor:
        """The critics' temporal-difference loss.

        Episodes end only by running out of time, so every step is bootstrapped.
        """
        with torch.no_grad():
            after = self.network.scale(batch.after)
            action, log_density = self.sample(after)
            value = self.targets(after, action).amin(dim=0) - self.log_temperature.exp() * log_density
            wanted = batch.reward + self._discount * value
        return (self.critics(self.network.scale(batch.before), batch.action) - wanted).square().mean()

    def actor_loss(self, batch: Transitions) -> torch.Tensor:
        """The policy's loss plus the temperature's, which aims at an entropy of -1/2 for each action."""
        before = self.network.scale(batch.before)
        action, log_density = self.sample(before)
        policy = self.log_temperature.exp().detach() * log_density - self.critics(before, action).amin(dim=0)
        return policy.mean() - self.log_temperature * (log_density.detach().mean() - action.shape[1] / 2)

    @torch.no_grad()
    def follow(self) -> None:
        for target, critic in zip(self.targets.parameters(), self.critics.parameters(), strict=True):
            target.lerp_(critic, TARGET_RATE)
