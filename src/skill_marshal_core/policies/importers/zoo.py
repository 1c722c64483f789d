"""Reads what an rl-baselines3-zoo run keeps outside its model's zip: statistics, a frame stack and wrappers."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from skill_marshal_core.ecm.wiring import MAX_STEPS
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.policies.importers.source import Request
from skill_marshal_core.schema import read_yaml
from skill_marshal_core.strict_yaml import StrictLoader

_CONFIG = "config.yml"
_STATISTICS = ("vecnormalize.pkl", "vec_normalize.pkl")
_SAVED_ON_THE_WAY = re.compile(r"best_model|rl_model_\d+_steps")
_HARMLESS = re.compile(
    r"(gym|gymnasium|stable_baselines3|rl_zoo3|utils)\.([\w.]+\.)?((Vec)?Monitor|VecCheckNan|TimeLimit|ClipAction"
    r"|RecordEpisodeStatistics|(Normalize|Transform|Clip)Reward|(DelayedReward|(Truncated|Done)OnSuccess)Wrapper)"
)
"""Wrappers that change neither what the policy sees nor what its actions mean."""


class _ConfigLoader(StrictLoader):
    """Reads the Python objects that the zoo dumps as plain data, and a class as its name."""

    def construct_python(self, suffix: str, node: Any) -> Any:
        if isinstance(node, yaml.MappingNode):
            return self.construct_mapping(node, deep=True)
        if isinstance(node, yaml.ScalarNode):
            return node.value or suffix.partition(":")[2]
        items = self.construct_sequence(node, deep=True)
        return dict(*items) if suffix.endswith(":collections.OrderedDict") else items


_ConfigLoader.add_multi_constructor("tag:yaml.org,2002:python/", _ConfigLoader.construct_python)


def find_model(path: Path) -> Path:
    """The final model of the run in the folder `path`, or its only one. Any other path is returned as it is."""
    folder = path.expanduser()
    if not folder.is_dir():
        return path
    models = sorted(folder.glob("*.zip"))
    final = [model for model in models if not _SAVED_ON_THE_WAY.fullmatch(model.stem)] or models
    if len(final) != 1:
        found = f"holds {', '.join(model.name for model in final[:8])}" if final else "is no rl-baselines3-zoo run"
        raise MarshalError(Code.UNREADABLE_FILE, f"the folder {path} {found}; name the policy's file")
    return final[0]


def follow_run(request: Request) -> tuple[Request, list[str]]:
    """Adds to the options what the run around a zip says, if there is one, and gives notes on that.

    Raises:
        MarshalError: The run has a wrapper that an ECM cannot stand in for, or has lost its statistics.
    """
    folder, options, notes = _settings_folder(request.path.expanduser()), request.options, []
    if folder is None:
        return request, []
    config = read_yaml(folder / _CONFIG, _ConfigLoader)
    _check_wrappers(config, folder / _CONFIG, request)
    options = replace(options, ignore=())

    if stack := config.get("frame_stack"):
        given = (options.history or stack, options.history_fill or "zeros", options.history_order or "step")
        if not isinstance(stack, int) or not 0 < stack <= MAX_STEPS or given != (stack, "zeros", "step"):
            raise request.refusal(
                f"{folder / _CONFIG} has frame_stack {stack!r:.20}; it must be from 1 to {MAX_STEPS}, and no "
                "--history option may say otherwise"
            )
        options = replace(options, history=stack, history_fill="zeros")

    saved = [folder / name for name in _STATISTICS if (folder / name).exists()]
    if not options.settles_normalisation and config.get("normalize"):
        if not saved:
            raise request.refusal(
                f"{folder / _CONFIG} says normalize, but {_STATISTICS[0]} is not there; give that file with "
                "--normalise, or pass --no-normalise if only rewards were normalised"
            )
        options = replace(options, normalise=saved[0])
        notes.append(f"observations are normalised as {saved[0]} says")
        if _SAVED_ON_THE_WAY.fullmatch(request.path.stem):
            notes.append("the zoo keeps only a run's latest statistics, and plays its earlier models with those too")
    return replace(request, options=options), notes


def _settings_folder(model: Path) -> Path | None:
    """The folder with the model's `config.yml`: named after the environment, or, as on the Hub, the model's own."""
    if (model.parent / model.stem / _CONFIG).is_file():
        return model.parent / model.stem
    folders = [config.parent for config in model.parent.glob(f"*/{_CONFIG}")]
    if len(folders) == 1 and _SAVED_ON_THE_WAY.fullmatch(model.stem):
        return folders[0]
    return model.parent if all((model.parent / name).is_file() for name in (_CONFIG, "args.yml")) else None


def _check_wrappers(config: dict[str, Any], path: Path, request: Request) -> None:
    wrappers: dict[str, Any] = {}
    for listed in (config.get("env_wrapper") or [], config.get("vec_env_wrapper") or []):
        for entry in listed if isinstance(listed, list) else [listed]:
            wrappers |= {
                str(name): str(name).rpartition(".")[2] for name in (entry if type(entry) is dict else [entry])
            }
    for name in request.options.ignore:
        if name not in (*wrappers, *wrappers.values()):
            raise request.refusal(f"--ignore: {unknown('wrapper', name, wrappers.values())}", Code.BAD_PARAMETER)
    settled = {*request.options.ignore, *["RescaleAction"] * request.options.rescale_actions}
    for name, short in wrappers.items():
        if not _HARMLESS.fullmatch(name) and not {name, short} & settled:
            way = "pass --rescale-actions" if short == "RescaleAction" else "train without it"
            raise request.refusal(
                f"{path} names the wrapper {name}, which may change what the policy sees or what its actions mean; "
                f"{way}, or pass --ignore {short} if the task and your options already do what it does"
            )
