"""A stand-in for LeRobot around a small real torch policy, so that CI can test the process boundary without it.

It has the few names that our script imports, and saves checkpoints in LeRobot's layout.
"""

import json
import os
import shlex
import sys
import time
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import safetensors.torch
import torch

STATE, IMAGE, ACTION = "observation.state", "observation.images.wrist", "action"
NORMALISER = "policy_preprocessor_step_1_normalizer_processor.safetensors"
UNNORMALISER = "policy_postprocessor_step_0_unnormalizer_processor.safetensors"


class Network(torch.nn.Module):
    """Plans from every input. As the type `diffusion` it reads a history, and samples."""

    def __init__(self, config):
        super().__init__()
        self.config, self.length = config, config.chunk_size or config.horizon - config.n_obs_steps + 1
        width = sum(torch.Size(each["shape"]).numel() for each in config.input_features.values()) * config.n_obs_steps
        outputs = self.length * config.output_features[ACTION]["shape"][0]
        self.layers = torch.nn.Sequential(torch.nn.Linear(width, 32), torch.nn.Tanh(), torch.nn.Linear(32, outputs))

    @classmethod
    def from_pretrained(cls, folder, config, strict):
        safetensors.torch.load_model(network := cls(config), Path(folder, "model.safetensors"), strict)
        return network

    def predict_action_chunk(self, batch):
        seen = torch.cat([batch[name].flatten(1) for name in self.config.input_features], dim=1)
        actions = self.layers(seen).reshape(len(seen), self.length, -1)
        return actions + 0.1 * torch.randn(actions.shape) if self.config.type == "diffusion" else actions

    def reset(self):
        self._seen, self._planned = deque(maxlen=self.config.n_obs_steps), deque()

    def select_action(self, batch):
        self._seen.extend([batch] * (1 if self._seen else self.config.n_obs_steps))
        if not self._planned:
            history = {name: torch.stack([each[name] for each in self._seen], 1) for name in self.config.input_features}
            self._planned.extend(self.predict_action_chunk(history).transpose(0, 1)[: self.config.n_action_steps])
        return self._planned.popleft()


class PreTrainedConfig(SimpleNamespace):
    @classmethod
    def from_pretrained(cls, folder):
        return cls(**json.loads(Path(folder, "config.json").read_text()))


def get_policy_class(_):
    return Network


class Pipeline:
    """It keeps the batch on itself while it works, as LeRobot's steps do, so two threads must not share it."""

    def __init__(self, step):
        self._step = step

    def __call__(self, batch):
        self._current = batch
        time.sleep(0.002)
        return self._step(self._current)


def make_pre_post_processors(config, pretrained_path):
    inputs, outputs = (safetensors.torch.load_file(Path(pretrained_path, name)) for name in (NORMALISER, UNNORMALISER))
    return (
        Pipeline(lambda batch: batch | {STATE: (batch[STATE] - inputs[f"{STATE}.mean"]) / inputs[f"{STATE}.std"]}),
        Pipeline(lambda actions: actions * outputs[f"{ACTION}.std"] + outputs[f"{ACTION}.mean"]),
    )


def save(folder, kind="act", state=5, actions=7, image=None, seed=0):
    """Writes a checkpoint of random weights, which plans 6 actions and uses 4. `image` is a height and a width."""
    inputs = {STATE: {"type": "STATE", "shape": [state]}}
    inputs |= {IMAGE: {"type": "VISUAL", "shape": [3, *image]}} if image else {}
    config = {
        "type": kind,
        "input_features": inputs,
        "output_features": {ACTION: {"type": "ACTION", "shape": [actions]}},
    }
    config |= (
        {"chunk_size": 6, "n_obs_steps": 1} if kind == "act" else {"chunk_size": None, "n_obs_steps": 2, "horizon": 7}
    )
    config |= {"n_action_steps": 4, "device": "cuda", "use_amp": False}
    folder.mkdir()
    torch.manual_seed(seed)
    safetensors.torch.save_model(Network(SimpleNamespace(**config)), folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "train_config.json").write_text("{}")
    for file, name, size, spread in ((NORMALISER, STATE, state, 2.0), (UNNORMALISER, ACTION, actions, 0.5)):
        statistics = {f"{name}.mean": torch.full((size,), 0.1), f"{name}.std": torch.full((size,), spread)}
        safetensors.torch.save_file(statistics, folder / file)
        pipeline, _, step = file.removesuffix(".safetensors").partition("_step_")
        steps = [{"registry_name": "device_processor"}, {"registry_name": step[2:], "state_file": file}]
        (folder / f"{pipeline}.json").write_text(json.dumps({"steps": steps}))
    return folder


def install(folder, version="0.7.1"):
    """Makes a runtime in which this file is LeRobot, and returns its Python."""
    for module in ("configs/policies.py", "policies/factory.py"):
        (path := folder / "lerobot" / module).parent.mkdir(parents=True)
        path.write_text("from small_lerobot import *")
    for name in ("lerobot", "torchvision", "diffusers"):
        (record := folder / f"{name}-{version}.dist-info").mkdir()
        (record / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
    (folder / "small_lerobot.py").symlink_to(__file__)
    python = folder / "python"
    python.write_text(
        f'#!/bin/sh\nPYTHONPATH={shlex.quote(os.fspath(folder))} exec {shlex.quote(sys.executable)} "$@"\n'
    )
    python.chmod(0o755)
    return python
