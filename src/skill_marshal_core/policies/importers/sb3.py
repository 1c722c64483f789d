"""Imports a Stable-Baselines3 zip.

Its `data` member is JSON in which each pickle comes with a printed description. Only the descriptions are read. From
them and the weights, Stable-Baselines3 builds the policy afresh, and that is what the ECM is checked against.
"""

from __future__ import annotations

import json
import math
import re
import zipfile
import zlib
from itertools import pairwise
from typing import Any

import numpy as np

from skill_marshal_core.ecm.save_ecm import NO_CAMERAS, predict, read_network
from skill_marshal_core.errors import Code
from skill_marshal_core.policies.importers.inputs import match_keys
from skill_marshal_core.policies.importers.source import HISTORY_OPTIONS, Request, Source, require
from skill_marshal_core.policies.importers.statistics import statistics_beside
from skill_marshal_core.policies.importers.weights import read_weights

_KIND = "a Stable-Baselines3 model"
_MAX_DATA_BYTES = 64 << 20
_USE_SAVE_ECM = "call save_ecm where it was trained ('skill-marshal exporter' writes that file)"
_GIVE_STATISTICS = "give the file that VecNormalize saved with --normalise"
_BOX = re.compile(r"""(['"])([^'"]+)\1[:,] Box\([^()]*\(([\d, ]*)\), (\w+)\)""")
_ACTIVATIONS = {f"<class 'torch.nn.modules.activation.{name}'>": name for name in ("ReLU", "Tanh", "ELU")}
_POLICIES = {
    "stable_baselines3.sac.policies": ("SACPolicy", ("actor.latent_pi.", "actor.mu.")),
    "sb3_contrib.tqc.policies": ("SACPolicy", ("actor.latent_pi.", "actor.mu.")),
    "stable_baselines3.td3.policies": ("TD3Policy", ("actor.mu.",)),
    "stable_baselines3.common.policies": ("ActorCriticPolicy", ("mlp_extractor.policy_net.", "action_net.")),
}
"""For each supported module, the policy's class and the prefixes of the layers that lead to the action."""
_BUILT_AS = {"sb3_contrib.tqc.policies": "stable_baselines3.sac.policies"}
"""TQC's actor is SAC's, so sb3-contrib need not be installed."""


def read_sb3(archive: zipfile.ZipFile, request: Request) -> Source:
    """Reads the network that gives a Stable-Baselines3 model's deterministic actions."""
    options = request.options
    options.allow_only(_KIND, "rescale_actions", "input", *HISTORY_OPTIONS)
    clips = request.action_range is None
    if (options.history or 1) > 1 and not options.history_fill:
        cause = "--history needs --history-fill: zeros for VecFrameStack, or first for FrameStackObservation"
        raise request.refusal(cause, Code.BAD_PARAMETER)
    try:
        if archive.getinfo("data").file_size > _MAX_DATA_BYTES:
            raise request.refusal(f"its 'data' is larger than the limit of {_MAX_DATA_BYTES:,} bytes")
        data = json.loads(archive.read("data"))
        inputs = _dict_inputs(data["observation_space"], request)
        policy = _rebuild(data, read_weights(archive.read("policy.pth"), request), request)
        header, tensors = read_network(policy, options.rescale_actions, clips)
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise request.refusal(f"it is damaged, or not as SAC, TQC, TD3 or PPO save themselves ({cause})") from None

    notes = []
    if not options.settles_normalisation:
        # Only VecNormalize makes an on-policy algorithm keep the original observation.
        on_policy, beside = not hasattr(policy, "actor"), statistics_beside(request.path)
        if data.get("_last_original_obs") if on_policy else beside:
            signs = ["it was trained under VecNormalize"] * on_policy + [f"{name} lies beside it" for name in beside]
            raise request.refusal(
                f"{' and '.join(signs[:2])}, and the zip does not hold those statistics; {_GIVE_STATISTICS}, or pass "
                "--no-normalise if observations were not normalised"
            )
        if not on_policy:
            notes.append(f"the zip does not say whether VecNormalize was used; if it was, {_GIVE_STATISTICS}")
    space = policy.action_space
    if not clips:
        tensors = {"output_min": -np.ones(request.action_size), "output_max": np.ones(request.action_size)} | tensors
    elif not options.rescale_actions and ((space.low != -1).any() or (space.high != 1).any()):
        notes.append(
            f"its actions lie in {space}, and are taken as they are, clipped to [-1, 1]; if the environment "
            "stretched that range onto [-1, 1], pass --rescale-actions"
        )
    return Source(
        _KIND, header, tensors, lambda seen: predict(policy, seen, options.rescale_actions, clips), notes, inputs
    )


def _dict_inputs(space: dict[str, Any], request: Request) -> dict[str, list[str]]:
    """The features of each key of a Dict observation, in the order that the policy reads them. A Box has none."""
    described = str(space.get("spaces", ""))
    boxes = {key: (shape, dtype) for _, key, shape, dtype in _BOX.findall(described)}
    shapes = {key: [int(size) for size in re.findall(r"\d+", shape)] for key, (shape, _) in boxes.items()}
    dtypes = [dtype for _, dtype in boxes.values()] or [space.get("dtype")]
    every = list(shapes.values()) or [space.get("_shape") or space.get("shape") or []]
    if "uint8" in dtypes or any(len(shape) > 2 for shape in every):
        raise request.refusal(f"it reads images: {NO_CAMERAS}")
    if not (boxes or "low" in space) or re.search(r"(?<!Ordered)(Discrete|Binary|Tuple|Dict)\(", described):
        cause = f"it observes {described[:200] or space[':type:']}, and only a Box or a Dict of them is read"
        raise request.refusal(cause)
    return match_keys({key: math.prod(shape) for key, shape in shapes.items()}, request)


def _rebuild(data: dict[str, Any], weights: dict[str, Any], request: Request) -> Any:
    """Builds the policy afresh, with the file's weights in the layers that lead to the action and a minimal critic."""
    module, stated, actions = data["policy_class"]["__module__"], data["policy_kwargs"], data["action_space"]
    if module not in _POLICIES:
        raise request.refusal(f"its policy comes from {module}, and not from SAC, TQC, TD3 or PPO; {_USE_SAVE_ECM}")
    if "low" not in actions:
        raise request.refusal(f"its actions are a {actions[':type:']}, and a task takes a Box")
    extractor = str(stated.get("features_extractor_class", "FlattenExtractor"))
    if not re.search("FlattenExtractor|CombinedExtractor", extractor) or any("shared_net" in key for key in weights):
        raise request.refusal("it has a features extractor or shared layers of its own; export it to ONNX")
    if "activation_fn" in stated and stated["activation_fn"] not in _ACTIVATIONS:
        raise request.refusal(f"its activation is {stated['activation_fn']}, not ReLU, Tanh or ELU; export it to ONNX")

    name, prefixes = _POLICIES[module]
    used = {key: value for prefix in prefixes for key, value in weights.items() if key.startswith(prefix)}
    shapes = [value.shape for key, value in used.items() if key.endswith(".weight")]
    request.check_sizes(shapes[0][1], shapes[-1][0])
    if any(before[0] != after[1] for before, after in pairwise(shapes)):
        raise ValueError("its layers do not follow on from one another")
    settings = {key: stated[key] for key in ("use_sde", "squash_output", "clip_mean") if key in stated}
    if data.get("use_sde"):
        settings["use_sde"] = True
    if "activation_fn" in stated:
        settings["activation_fn"] = getattr(require("torch.nn", "torch"), _ACTIVATIONS[stated["activation_fn"]])
    policy_class = getattr(require(_BUILT_AS.get(module, module), "stable-baselines3"), name)
    box = require("gymnasium.spaces", "stable-baselines3").Box
    low, high = (np.array(re.findall(r"[^\s\[\],]+", str(actions[end])), np.float32) for end in ("low", "high"))
    policy = policy_class(
        box(-np.inf, np.inf, (request.stacked_width,)),
        box(low, high),
        lambda _: 0.0,
        net_arch={"pi": [shape[0] for shape in shapes[:-1]], "qf": [], "vf": []},
        optimizer_class=lambda *_, **__: None,
        **settings,
    )
    if {key for key in policy.state_dict() if key.startswith(prefixes)} != used.keys():
        raise ValueError(f"its layers are {', '.join(used)}")
    policy.load_state_dict(used, strict=False)
    return policy
