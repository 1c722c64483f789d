"""What the runtime `lerobot` runs: it loads one checkpoint, which has passed our checks, and plans with it.

It imports nothing of ours. An observation is a dictionary of arrays by input: a state (..., values) in float32, and an
image (..., height, width, 3) in bytes.
"""

from __future__ import annotations

import json
import platform
import tempfile
import threading
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lerobot.configs.policies import PreTrainedConfig
from lerobot.policies.factory import get_policy_class, make_pre_post_processors
from safetensors import safe_open

_PACKAGES = {"diffusion": ["diffusers"], "smolvla": ["transformers"]}
_HALF_TYPES = {"BF16": torch.bfloat16, "F16": torch.float16}
_PIPELINES = threading.Lock()
"""A step of `before` or `after` keeps its batch on itself, so two threads at once would get each other's."""

policy: Any = None
before: Any = None
after: Any = None
wanted = 0


class RowNoise(torch.overrides.TorchFunctionMode):
    """Gives each row the normal noise that it would draw alone, on the CPU, after `torch.manual_seed` of its seed."""

    def __init__(self, seeds: list[int]) -> None:
        super().__init__()
        self._generators = [torch.Generator().manual_seed(seed) for seed in seeds]

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:
        result = function(*arguments, **(options or {}))
        if function is torch.randn or function is torch.normal:
            shape = result.shape[1:]
            rows = [torch.randn(shape, dtype=result.dtype, generator=each) for each in self._generators]
            return torch.stack(rows).to(result.device).reshape(result.shape)
        return result


def load(folder: str, one_thread: bool, actions: int) -> dict[str, Any]:
    """Loads the checkpoint in `folder`, whose JSON files it may change. It returns the device and the versions.

    A plan then has only its first `actions`.
    """
    global policy, before, after, wanted
    root, device = Path(folder), "cuda" if torch.cuda.is_available() else "cpu"
    if one_thread:
        torch.set_num_threads(1)
    torch.backends.cudnn.deterministic, torch.backends.cudnn.allow_tf32 = True, False
    torch.compiler.set_stance("force_eager")
    _localise(root, device)
    tempfile.tempdir = folder  # LeRobot leaves a copy of the configuration behind.
    config = PreTrainedConfig.from_pretrained(folder)
    tempfile.tempdir = None
    policy = get_policy_class(config.type).from_pretrained(folder, config=config, strict=True)
    if config.type == "smolvla":
        _restore_precision(root / "model.safetensors")
    wanted = actions
    if config.type == "act":
        _skip_unwanted_actions()
    policy.to(memory_format=torch.channels_last)
    before, after = make_pre_post_processors(config, pretrained_path=folder)
    packages = ["lerobot", "torch", "torchvision", "numpy", *_PACKAGES.get(config.type, [])]
    versions = {"python": platform.python_version(), **{name: metadata.version(name) for name in packages}}
    return {"device": torch.cuda.get_device_name() if device == "cuda" else device, "versions": versions}


def _localise(root: Path, device: str) -> None:
    """Points the checkpoint at this machine's device and at its own files, and has it give its longest chunk."""
    config = json.loads((root / "config.json").read_bytes())
    longest = config.get("chunk_size") or config["horizon"] - config["n_obs_steps"] + 1
    # The weights that training began with would be fetched, only to be replaced by the checkpoint's.
    own: dict[str, dict[str, object]] = {
        "act": {"pretrained_backbone_weights": None, "temporal_ensemble_coeff": None},
        "diffusion": {"pretrained_backbone_weights": None},
        "smolvla": {"load_vlm_weights": False, "vlm_model_name": str(root / "base")},
    }
    config |= {"device": device, "n_action_steps": longest, **own[config["type"]]}
    (root / "config.json").write_text(json.dumps(config))
    for name, place in {"policy_preprocessor.json": device, "policy_postprocessor.json": "cpu"}.items():
        pipeline = json.loads((root / name).read_bytes())
        for step in pipeline["steps"]:
            tokenizer = root / ("tokenizer" if step.pop("artifacts", None) else "base")
            step["config"] = step.get("config", {}) | {
                "device_processor": {"device": place},
                "rename_observations_processor": {"rename_map": {}},
                "tokenizer_processor": {"tokenizer_name": str(tokenizer)},
            }.get(step["registry_name"], {})
        (root / name).write_text(json.dumps(pipeline))


def _restore_precision(weights: Path) -> None:
    """A language model that was built from its published weights has their half precision, and was saved so."""
    with safe_open(weights, "pt") as saved:
        types = {name: saved.get_slice(name).get_dtype() for name in saved.keys()}  # noqa: SIM118
    for name, parameter in policy.named_parameters():
        parameter.data = parameter.data.to(_HALF_TYPES.get(types.get(name, ""), parameter.dtype))


def _skip_unwanted_actions() -> None:
    """ACT's last feed-forward block is a third of its work, and treats each action of the chunk apart."""

    def pad(_: Any, __: Any, steps: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.pad(steps, (0, 0, 0, 0, 0, policy.config.chunk_size - len(steps)))

    for layer in [each for each in policy.modules() if type(each).__name__ == "ACTDecoderLayer"][-1:]:
        layer.linear1.register_forward_pre_hook(lambda _, given: given[0][:wanted])
        layer.linear2.register_forward_hook(pad)


def _prepare(observations: dict[str, np.ndarray], prompt: str) -> dict[str, Any]:
    """The network's inputs for observations with one leading axis."""
    batch: dict[str, Any] = {name: torch.from_numpy(values) for name, values in observations.items()}
    for name, tensor in batch.items():
        if tensor.dtype == torch.uint8:
            batch[name] = (tensor.permute(0, 3, 1, 2).float() / 255).contiguous()
    with _PIPELINES:
        return dict(before(batch | {"task": [prompt] * len(next(iter(batch.values())))}))


def _precision() -> Any:
    return torch.autocast("cuda", enabled=policy.config.use_amp and policy.config.device == "cuda")


def plan(observations: dict[str, np.ndarray], seeds: list[int], prompt: str) -> np.ndarray:
    """The actions (rows, wanted, actions) for observations (rows, history, ...). Thread-safe."""
    with torch.inference_mode(), _precision():
        batch = _prepare({name: np.concatenate(values) for name, values in observations.items()}, prompt)
        if policy.config.type == "diffusion":
            batch = {name: batch[name].unflatten(0, (len(seeds), -1)) for name in observations}
        with RowNoise(seeds):
            actions = policy.predict_action_chunk(batch)[:, :wanted]
        with _PIPELINES:
            return np.asarray(after(actions.flatten(0, 1)).unflatten(0, actions.shape[:2]).float())


def select_actions(
    observations: dict[str, np.ndarray], seeds: list[int], prompt: str, chunk: int, ensemble: float | None
) -> np.ndarray:
    """The actions (steps, actions) of LeRobot's own loop, with a step for each seed. It must run alone.

    Each input's observations (count, ...) serve in turn.
    """
    global wanted
    config, longest, usually, actions = policy.config, policy.config.n_action_steps, wanted, []
    config.n_action_steps, wanted = chunk, longest
    if ensemble is not None:
        from lerobot.policies.act.modeling_act import ACTTemporalEnsembler

        config.temporal_ensemble_coeff = ensemble
        policy.temporal_ensembler = ACTTemporalEnsembler(ensemble, config.chunk_size)
    try:
        policy.reset()
        for step, seed in enumerate(seeds):
            with torch.inference_mode(), _precision(), RowNoise([seed]):
                batch = _prepare(
                    {name: values[step % len(values), None] for name, values in observations.items()}, prompt
                )
                actions.append(after(policy.select_action(batch))[0].float().numpy())
    finally:
        config.n_action_steps, config.temporal_ensemble_coeff, wanted = longest, None, usually
        policy.reset()
    return np.array(actions)
