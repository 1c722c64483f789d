"""Where each training library's checkpoint keeps its actor, and what the library does around that network."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skill_marshal_core.ecm.contract import Activation, Output


@dataclass(frozen=True)
class Normaliser:
    """A library's normaliser of observations.

    Attributes:
        mean: The name of its tensor with the mean.
        spread: The name of the tensor from which `divisor` works out what to divide by.
        unused: Its tensors that only training reads.
    """

    formula: str
    mean: str
    spread: str
    unused: tuple[str, ...]
    divisor: Callable[[np.ndarray], np.ndarray]
    clip: float | None = None


@dataclass(frozen=True)
class Layout:
    """One form of checkpoint. Names are taken from its root, which is the top of the file unless it was nested.

    Attributes:
        layers: A pattern for the actor's linear layers.
        signs: A pattern for names that tell this library from a home-made network with the same layers.
        activation: None where the library leaves it to the user, who must then say. So is `output`.
        head: What the last layer gives: the `mean`; a `pair` of means and then spreads; `either`, which is a pair
            where there is no other spread; or, where a pair could be something else, `unsure`.
        places: Where a normaliser may be. The first that is there is the actor's.
        action_range: The tensors that scale and then shift the actions.
        caution: What the file does not say.
    """

    library: str
    layers: str
    signs: str
    output: Output | None
    activation: Activation | None = None
    head: Literal["mean", "pair", "either", "unsure"] = "mean"
    normaliser: Normaliser | None = None
    places: tuple[str, ...] = ()
    action_range: tuple[str, ...] = ()
    caution: str = ""


_RSL_RL = Normaliser("(x - mean) / (std + 0.01)", "_mean", "_std", ("_var", "count"), lambda std: std + 0.01)
_RL_GAMES = Normaliser(
    "(x - mean) / sqrt(var + 1e-5), clipped to 5",
    *("running_mean", "running_var", ("count",)),
    divisor=lambda variance: np.sqrt(variance + 1e-5),
    clip=5.0,
)
_SKRL = Normaliser(
    "(x - mean) / (sqrt(var) + 1e-8), clipped to 5",
    *("running_mean", "running_variance", ("current_count",)),
    divisor=lambda variance: np.sqrt(variance) + 1e-8,
    clip=5.0,
)
_WRAPPER = "scaling and clipping in the environment, such as Isaac Lab's clip_observations, are not in the file"

LAYOUTS = (
    Layout(
        "rsl_rl",  # Up to version 3.
        r"(model_state_dict\.)?(actor|student)\.\d+",
        r"infos|model_state_dict\.std|(obs_norm_state_dict|(model_state_dict\.)?\w+_obs_normalizer)\._std",
        "linear",
        head="either",
        normaliser=_RSL_RL,
        places=(
            *(f"{model}{who}_obs_normalizer" for model in ("model_state_dict.", "") for who in ("actor", "student")),
            "obs_norm_state_dict",
        ),
        caution=_WRAPPER,
    ),
    *(
        Layout(
            "rsl_rl",  # From version 4, with a squashed Gaussian or any other distribution.
            rf"{model}\.mlp\.\d+",
            rf"{model}\.distribution\.range_scale" if squashed else rf"infos|{model}\.(std|distribution\..*|.*\._std)",
            "tanh" if squashed else "linear",
            head="pair" if squashed else "unsure",
            normaliser=_RSL_RL,
            places=(f"{model}.obs_normalizer",),
            action_range=(f"{model}.distribution.range_scale", f"{model}.distribution.range_offset"),
            caution=_WRAPPER,
        )
        for model in ("actor_state_dict", "student_state_dict")
        for squashed in (True, False)
    ),
    Layout(
        "rl_games",
        r"(model\.)?a2c_network\.(actor_mlp\.\d+|mu)",
        r"(model\.)?a2c_network\.mu\.weight",
        "linear",
        normaliser=_RL_GAMES,
        places=("running_mean_std", "model.running_mean_std"),
        caution=f"mu_activation (see --output-activation), and {_WRAPPER}",
    ),
    Layout(
        "rl_games' SAC",
        r"actor\.trunk\.\d+",
        r"critic(_target)?\.Q1\.0\.weight",
        "tanh",
        head="pair",
        normaliser=_RL_GAMES,
        places=("running_mean_std",),
        caution="version 1.6.1 does not save its normaliser; if you trained with one that is not here, see --normalise",
    ),
    Layout(
        "skrl",
        r"policy\.(?!value|critic).+",
        r"\w+_preprocessor\.running_variance|policy\.(log_std_parameter|net_container\..*)",
        None,
        normaliser=_SKRL,
        places=("observation_preprocessor", "state_preprocessor"),
        caution="a preprocessor's own epsilon or clip_threshold is not in the file; give those with --normalise",
    ),
    Layout(
        "CleanRL's PPO",
        r"actor_mean\.\d+",
        r"actor_logstd",
        "linear",
        caution="its usual script normalises observations in a wrapper that it does not save; see --normalise",
    ),
    Layout(
        "CleanRL's SAC or TD3",
        r"fc\d|fc_mean|fc_mu",
        r"action_bias",
        "tanh",
        activation="relu",
        action_range=("action_scale", "action_bias"),
    ),
)


@dataclass(frozen=True)
class Actor:
    """A library's actor in a checkpoint. `root` is what comes before each of its layout's names."""

    layout: Layout
    root: str
    layers: list[str]


def find_actors(layers: list[str], names: Collection[str]) -> Iterator[Actor]:
    """Each actor among a checkpoint's linear `layers`, given all of its `names`."""
    roots = set()
    for layout in LAYOUTS:
        found: dict[str, list[str]] = {}
        for layer in layers:
            if match := re.fullmatch(rf"(|.*?\.)(?:{layout.layers})\.", layer):
                found.setdefault(match[1], []).append(layer)
        for root, own in found.items():
            sign = re.compile(f"{re.escape(root)}(?:{layout.signs})")
            if root not in roots and any(map(sign.fullmatch, names)):
                roots.add(root)
                yield Actor(layout, root, own)
