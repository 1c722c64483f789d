"""Saves a Stable-Baselines3 model, with its VecNormalize, as an ECM for skill_marshal.

Copy this one file to where the model was trained. It needs Python 3.8 and NumPy 1 or 2, and nothing of skill_marshal.

    from save_ecm import save_ecm
    save_ecm(model, "reach.safetensors", task="pick", features=["robot0_eef_pos", "cube_pos"])
"""

from __future__ import annotations

import json
import warnings
from pathlib import Path
from typing import Any

import numpy as np

TOLERANCE = 1e-3
"""The largest difference in an action that is put down to float32 rounding."""

NO_CAMERAS = (
    "camera policies are not supported in this form; export the network with torch.onnx.export and import that file, "
    "as docs/policies.md shows under 'Cameras'"
)
_NO_CLIP = float(np.finfo(np.float32).max)
_ACTIVATIONS: dict[str, Any] = {
    "relu": lambda x: x.clip(0),
    "tanh": np.tanh,
    "elu": lambda x: x.clip(0) + np.expm1(x.clip(None, 0)),
}


def save_ecm(
    model: Any,
    path: str | Path,
    task: str,
    features: list[str],
    vec_normalize: Any = None,
    rescale_actions: bool = False,
    label: str | None = None,
    inputs: dict[str, Any] | None = None,
    clip_actions: bool = True,
) -> float:
    """Saves `model` as an ECM file, and returns the largest difference between their actions on sample inputs.

    It raises `ValueError`, and writes nothing, if the model is unsupported or the difference exceeds `TOLERANCE`.

    Args:
        model: A SAC, TQC, TD3, DDPG, PPO or A2C model.
        features: The task's names for the parts of an observation, in the model's order.
        vec_normalize: By default that of the model's environment. False says that there is none.
        rescale_actions: The environment stretched the action space onto [-1, 1], as `RescaleAction` does.
        inputs: The feature, or the list of them, for each key of a Dict observation that is not named after one.
        clip_actions: Clip actions to [-1, 1]. Pass False for a task with variable gains or absolute actions.
    """
    space = model.observation_space
    boxes = getattr(space, "spaces", {None: space})
    if any(len(box.shape) > 2 or box.dtype == np.uint8 for box in boxes.values()):
        raise ValueError(f"the model reads images: {NO_CAMERAS}")
    features = _order_features(list(boxes), _names(features), inputs or {})
    normaliser = _find_normaliser(model, vec_normalize)
    header, tensors = read_network(model.policy, rescale_actions, clip_actions)
    if clip_actions and not rescale_actions and max(-model.action_space.low.min(), model.action_space.high.max()) > 1:
        warnings.warn(
            "actions are clipped to [-1, 1]; for gains or absolute goals, pass clip_actions=False", stacklevel=2
        )
    if normaliser:
        tensors.update(_read_statistics(normaliser, boxes))

    samples = sample_inputs(tensors, tensors["layers.0.weight"].shape[1])
    parts = np.split(samples, np.cumsum([np.prod(box.shape, dtype=int) for box in boxes.values()])[:-1], axis=1)
    named = {key: parts[number].reshape(-1, *boxes[key].shape) for number, key in enumerate(boxes)}
    observations = named.get(None, named)
    observations = normaliser.normalize_obs(observations) if normaliser else observations
    expected = predict(model, observations, rescale_actions, clip_actions)
    difference = float(abs(_act(header, tensors, samples) - expected).max())
    if not difference <= TOLERANCE:
        raise ValueError(f"the saved network would differ from the model by {difference:.2g}; export it to ONNX")
    header.update(task=task, features=features, label=label, provenance={"algorithm": type(model).__name__})
    Path(path).write_bytes(encode(header, tensors))
    return difference


def read_network(
    policy: Any, rescale_actions: bool, clip_actions: bool = True
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The header keys and the tensors for the deterministic actions of a Stable-Baselines3 policy."""
    if not hasattr(policy.action_space, "low"):
        raise ValueError(f"the actions must be a Box, not {policy.action_space}")
    actor = getattr(policy, "actor", policy)
    if hasattr(policy, "lstm_actor") or list(actor.features_extractor.parameters()):
        raise ValueError("the policy has recurrent state or a features extractor of its own; export it to ONNX")
    if actor is policy:
        parts = [policy.mlp_extractor.policy_net, policy.action_net]
    else:
        parts = [getattr(actor, name) for name in ("latent_pi", "mu") if hasattr(actor, name)]
    modules = [module for part in parts for module in part.modules() if type(module).__name__ != "Sequential"]
    kinds = [type(module).__name__.lower() for module in modules]
    reach = float(np.tanh(modules[-1].max_val)) if kinds[-1] == "hardtanh" else 1.0
    kinds = kinds if kinds[-1] == "linear" else kinds[:-1]
    activation = kinds[1] if len(kinds) > 1 else "relu"
    if activation not in _ACTIVATIONS or kinds != ["linear", activation] * (len(kinds) // 2) + ["linear"]:
        raise ValueError(f"the network is {', '.join(kinds)}; without relu, tanh or elu between layers, export to ONNX")
    tensors = {
        f"layers.{number}.{name}": getattr(layer, name).detach().cpu().float().numpy()
        for number, layer in enumerate(modules[: len(kinds) : 2])
        for name in ("weight", "bias")
    }

    low, high = (bound.astype(float).ravel() for bound in (policy.action_space.low, policy.action_space.high))
    middle, half = (high + low) / 2, (high - low) / 2
    scale, offset = (half, middle) if policy.squash_output else (np.ones_like(half), np.zeros_like(half))
    low, high = middle - half * reach, middle + half * reach
    if rescale_actions:
        scale, (offset, low, high) = scale / half, ((each - middle) / half for each in (offset, low, high))
    low, high = (low.clip(-1, 1), high.clip(-1, 1)) if clip_actions else (low, high)
    terms = {"scale": (scale, 1), "offset": (offset, 0), "min": (low, -1), "max": (high, 1)}
    tensors.update({f"output_{name}": value for name, (value, usual) in terms.items() if (value != usual).any()})
    return {"activation": activation, "output": "tanh" if policy.squash_output else "linear"}, tensors


def predict(model: Any, observations: Any, rescale_actions: bool, clip_actions: bool = True) -> np.ndarray:
    """The model's own actions (n, actions), as robosuite would take them."""
    actions, space = model.predict(observations, deterministic=True)[0], model.action_space
    actions = 2 * (actions - space.low) / (space.high - space.low) - 1 if rescale_actions else actions
    return np.reshape(np.clip(actions, -1, 1) if clip_actions else actions, (len(actions), -1))


def sample_inputs(tensors: dict[str, np.ndarray], size: int, count: int = 256) -> np.ndarray:
    """Inputs (count, size) around the mean. Every fourth has one value far out, where clipping shows."""
    rng = np.random.RandomState(0)
    scores = rng.normal(size=(count, size)) * rng.choice([0.1, 1, 2], (count, 1))
    rows = np.arange(0, count, 4)
    scores[rows, rng.randint(size, size=len(rows))] = rng.choice([-15, 15], len(rows))
    return (tensors.get("input_mean", 0) + tensors.get("input_std", 1) * scores).astype(np.float32)


def encode(header: dict[str, Any], tensors: dict[str, np.ndarray]) -> bytes:
    """A safetensors file in the header's `format`, or else in the oldest that can hold `tensors`."""
    plain = all(name.startswith("layers.") or name in ("input_mean", "input_std") for name in tensors)
    wide = any((abs(tensors[name]) > 1).any() for name in ("output_min", "output_max") if name in tensors)
    stated = {key: value for key, value in header.items() if value is not None}
    contract = {"format": 1 if plain else 3 if wide else 2, **stated}
    table: dict[str, Any] = {"__metadata__": {"skill_marshal": json.dumps(contract)}}
    blocks, end = [], 0
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].itemsize):
        blocks.append(tensor.astype(tensor.dtype.newbyteorder("<")).tobytes())
        kind, start, end = f"{tensor.dtype.kind.upper()}{8 * tensor.itemsize}", end, end + tensor.nbytes
        table[name] = {"dtype": kind, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(table).encode()
    text += b" " * (-len(text) % 8)
    return b"".join([len(text).to_bytes(8, "little"), text, *blocks])


def _names(features: Any) -> list[str]:
    return features.split(",") if isinstance(features, str) else list(features)


def _order_features(keys: list[Any], features: list[str], inputs: dict[str, Any]) -> list[str]:
    """The features in the order of the observation's keys. One key that is left over takes the features that are."""
    given = {key: _names(inputs.get(key, [key])) for key in keys if key in inputs or key in features}
    rest = [name for name in features if not any(name in names for names in given.values())]
    ordered = [name for key in keys for name in given.get(key, rest)]
    if len(keys) - len(given) > 1 or inputs.keys() - keys or sorted(ordered) != sorted(features):
        raise ValueError(f"the observation's keys are {keys}; share {features} among them, as inputs={{key: feature}}")
    return ordered


def _find_normaliser(model: Any, given: Any) -> Any:
    wrapper = model.get_env()
    while hasattr(wrapper, "venv"):
        if type(wrapper).__name__ == "VecFrameStack":
            raise ValueError("the model reads stacked observations; export it to ONNX, and import that with --history")
        wrapper = wrapper.venv
    normaliser = model.get_vec_normalize_env() if given is None else given
    # Only VecNormalize makes an on-policy algorithm keep the original observation.
    if normaliser is None and hasattr(model, "rollout_buffer") and model._last_original_obs is not None:
        raise ValueError("the model was trained under VecNormalize; pass that as vec_normalize, or False for none")
    return normaliser if normaliser and normaliser.norm_obs else None


def _read_statistics(normaliser: Any, boxes: dict[Any, Any]) -> dict[str, np.ndarray]:
    moments = {None: normaliser.obs_rms} if None in boxes else normaliser.obs_rms
    blocks = []
    for key, box in boxes.items():
        terms = (0.0, 1.0, _NO_CLIP)
        if key in moments:
            std = np.sqrt(moments[key].var + normaliser.epsilon)
            terms = (moments[key].mean, std, min(normaliser.clip_obs, _NO_CLIP))
        blocks.append([np.broadcast_to(term, box.shape).ravel() for term in terms])
    mean, std, clip = np.concatenate(blocks, axis=1).astype(float)
    return {"input_mean": mean, "input_std": std, "input_clip": clip}


def _act(header: dict[str, Any], tensors: dict[str, np.ndarray], inputs: np.ndarray) -> np.ndarray:
    get = tensors.get
    x = (inputs.astype(float) - get("input_mean", 0)) / get("input_std", 1)
    x = np.clip(x, -get("input_clip", np.inf), get("input_clip", np.inf))
    for number in range(sum(name.endswith(".bias") for name in tensors)):
        x = _ACTIVATIONS[header["activation"]](x) if number else x
        x = x @ tensors[f"layers.{number}.weight"].T + tensors[f"layers.{number}.bias"]
    x = get("output_offset", 0) + get("output_scale", 1) * (np.tanh(x) if header["output"] == "tanh" else x)
    return np.clip(x, get("output_min", -1), get("output_max", 1))
