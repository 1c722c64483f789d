"""Reads what a LeRobot checkpoint says of itself, and refuses one that names code or files outside it.

These checks run at import and again at each load, before LeRobot sees a byte, since a skill file can be crafted.
"""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from skill_marshal_core.ecm.camera import Camera
from skill_marshal_core.ecm.lerobot import LeRobotTerms
from skill_marshal_core.errors import Code, MarshalError, unknown
from skill_marshal_core.files import read_file
from skill_marshal_core.schema import validate
from skill_marshal_core.text import printable

CONFIG = "config.json"
WEIGHTS = "model.safetensors"
PIPELINES = ("policy_preprocessor.json", "policy_postprocessor.json")
TOKENIZER, BASE = "tokenizer", "base"
"""The folders of a language model's files: its saved tokenizer, and the description of the model that it builds on."""
TEXT_FILE = r"[\w.-]+\.(json|txt|jinja)"

_MAX_JSON_BYTES = 64 << 20
_STATE_FILE = r"[\w.-]+\.safetensors"
_STEPS = (
    "rename_observations_processor",
    "to_batch_processor",
    "device_processor",
    "normalizer_processor",
    "unnormalizer_processor",
)
_LANGUAGE_STEPS = ("smolvla_new_line_processor", "tokenizer_processor")


class Kind(NamedTuple):
    """A type of policy.

    Attributes:
        language: It reads a prompt, builds on a language model, and takes any of its cameras at any size.
    """

    title: str
    language: bool = False


KINDS = {"act": Kind("ACT"), "diffusion": Kind("diffusion"), "smolvla": Kind("SmolVLA", language=True)}
"""The types whose source was read: each plans from its inputs alone, and reads no file that is not pinned."""


class Feature(BaseModel):
    type: str
    shape: tuple[PositiveInt, ...] = Field(min_length=1)


class Config(BaseModel):
    """The keys of `config.json` that are read here."""

    model_config = ConfigDict(allow_inf_nan=False)

    input_features: dict[str, Feature] = Field(min_length=1)
    output_features: dict[str, Feature]
    n_obs_steps: PositiveInt
    n_action_steps: PositiveInt
    chunk_size: PositiveInt | None = None
    horizon: PositiveInt = 1
    temporal_ensemble_coeff: float | None = None
    vision_backbone: str = Field("resnet18", pattern=r"^resnet\d+$")
    vlm_model_name: str = ""
    use_peft: bool = False
    rtc_config: dict[str, Any] | None = None

    @property
    def longest_chunk(self) -> int:
        """The actions that one run gives, from the present step on."""
        return self.chunk_size or self.horizon - self.n_obs_steps + 1


class Step(BaseModel):
    registry_name: str | None = None
    class_path: str | None = Field(None, alias="class")
    config: dict[str, Any] = {}
    state_file: str | None = None
    artifacts: dict[str, str] = {}


class Pipeline(BaseModel):
    steps: list[Step]


class Checkpoint:
    """A checkpoint that is safe to load.

    Attributes:
        files: Those that it needs, by name. Optimiser states, training settings and the like are left out.
    """

    def __init__(self, offered: Mapping[str, Path], source: str) -> None:
        """Checks the `offered` files, which are named from the checkpoint's folder. `source` names it in errors."""
        self._offered, self._source = offered, source
        self.files: dict[str, Path] = {}
        stated = self._read(CONFIG)
        if not isinstance(name := stated.get("type"), str) or name not in KINDS:
            cause = unknown("policy type", name, KINDS)
            raise self.refusal(f"{cause}. A plugin's code is never run; any other policy can be served instead")
        self.kind, self.config = KINDS[name], validate(Config, stated, f"{source}: {CONFIG}", Code.BAD_FILE)
        if self.config.use_peft:
            raise self.refusal("it is an adapter (use_peft) for a model outside its folder; merge it into that model")
        if (self.config.rtc_config or {}).get("enabled"):
            raise self.refusal("real-time chunking (rtc_config) is not supported; turn it off, and see --delay")
        self._take(WEIGHTS, "; weights in a pickle or in shards are not read")
        self.steps = [
            step
            for name in PIPELINES
            for step in validate(Pipeline, self._read(name), f"{source}: {name}", Code.BAD_FILE).steps
        ]
        for step in self.steps:
            self._check_step(step)
        for name in offered if self.kind.language else ():
            if re.fullmatch(f"({TOKENIZER}|{BASE})/{TEXT_FILE}", name):
                self._read(name) if name.endswith(".json") else self._take(name)

    @property
    def renamed(self) -> dict[str, str]:
        """The input behind each name that the training data had for one."""
        maps = (step.config.get("rename_map") for step in self.steps)
        pairs = (pair for each in maps if isinstance(each, dict) for pair in each.items())
        return {old: new for old, new in pairs if isinstance(new, str) and new in self.config.input_features}

    def check_fits(self, terms: LeRobotTerms, images: Mapping[str, Camera]) -> None:
        """Refuses `terms` that do not give each input what it takes, or ask for what the network does not give."""
        config, language = self.config, self.kind.language

        def mismatch(cause: str) -> MarshalError:
            return self.refusal(cause, Code.CONTRACT_MISMATCH)

        if language and self._read(f"{BASE}/{CONFIG}").get("model_type") != "smolvlm":
            raise self.refusal("the language model that it builds on is no SmolVLM")
        for name in terms.inputs.keys() - config.input_features.keys():
            raise mismatch(unknown("input", name, config.input_features))
        for name, taken in config.input_features.items():
            features, visual = terms.inputs.get(name, ()), taken.type == "VISUAL"
            if not features and not (language and visual):
                raise mismatch(f"no feature is given for its input '{name}'; pass --input {name}=FEATURE")
            if visual and features:
                if len(features) > 1 or features[0] not in images:
                    raise mismatch(f"its input '{name}' takes one image, not {', '.join(features)}")
                if not language and taken.shape != (3, *images[features[0]].size):
                    sizes = f"{' by '.join(map(str, taken.shape))}, but '{features[0]}' has {images[features[0]]}"
                    raise mismatch(f"its input '{name}' has the shape {sizes}; see the task's 'cameras'")
            elif pictures := [feature for feature in features if feature in images]:
                raise mismatch(f"its input '{name}' takes no image, and '{pictures[0]}' is one")
            elif not language and taken.shape != (sum(terms.sizes[feature] for feature in features),):
                sizes = ", ".join(f"{feature} {terms.sizes[feature]}" for feature in features)
                raise mismatch(f"its input '{name}' takes {taken.shape[-1]} values, but is given {sizes}")
        actions = config.output_features["action"].shape[0] if "action" in config.output_features else 0
        if actions != terms.action_size:
            raise mismatch(f"it gives {actions} actions, but the task takes {terms.action_size}")
        if terms.history != config.n_obs_steps:
            raise mismatch(f"it takes {config.n_obs_steps} observations at once, not {terms.history}")
        if terms.chunk > config.longest_chunk:
            raise mismatch(f"it plans {config.longest_chunk} actions at a time, too few for a chunk of {terms.chunk}")
        if terms.ensemble is not None and terms.chunk > 1:
            raise mismatch("temporal ensembling needs a chunk of 1")
        if language != bool(terms.prompt):
            raise mismatch("it reads an instruction; pass --prompt" if language else "it reads no --prompt")

    def refusal(self, cause: str, code: Code = Code.BAD_FILE) -> MarshalError:
        return MarshalError(code, printable(f"{self._source}: {cause}"))

    def _check_step(self, step: Step) -> None:
        if step.class_path is not None:
            raise self.refusal(f"a processor step names the code '{step.class_path}', and a skill may name none")
        known = _STEPS + _LANGUAGE_STEPS * self.kind.language
        if step.registry_name not in known:
            raise self.refusal(f"it has an {unknown('processor step', step.registry_name, known)}")
        if step.state_file is not None:
            if not re.fullmatch(_STATE_FILE, step.state_file):
                raise self.refusal(
                    f"a processor step names '{step.state_file}', which is no safetensors file of its own"
                )
            self._take(step.state_file)
        if step.registry_name == "tokenizer_processor" and step.artifacts == {"tokenizer_name": TOKENIZER}:
            self._take(f"{TOKENIZER}/tokenizer_config.json")
        elif step.artifacts:
            raise self.refusal(
                f"a processor step names the files {', '.join(step.artifacts.values())}, which are not read"
            )
        elif step.config.get("tokenizer_name", self.config.vlm_model_name) != self.config.vlm_model_name:
            raise self.refusal(f"its tokenizer '{step.config['tokenizer_name']}' is outside its folder")

    def _take(self, name: str, hint: str = "") -> Path:
        if name not in self._offered:
            raise self.refusal(f"it has no {name}{hint}")
        self.files[name] = self._offered[name]
        return self.files[name]

    def _read(self, name: str) -> dict[str, Any]:
        hint = "; LeRobot's migrate_policy_normalization.py updates an older checkpoint" if name in PIPELINES else ""
        content = read_file(self._take(name, hint), _MAX_JSON_BYTES)

        def check(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            for key, value in pairs:
                if _leads_outside(key, value):
                    raise self.refusal(f"'{key}' in {name} names code or a file outside it, and a skill may name none")
            return dict(pairs)

        try:
            stated = json.loads(content, object_pairs_hook=check)
        except (ValueError, RecursionError) as error:
            raise self.refusal(f"{name} is not JSON: {error}") from None
        if not isinstance(stated, dict):
            raise self.refusal(f"{name} holds no JSON object")
        return stated


def _leads_outside(key: str, value: Any) -> bool:
    """Whether LeRobot or Transformers would follow this entry to other code or files. A vocabulary's are integers."""
    if not value or type(value) is int:
        return key == "trust_remote_code" and value == 1
    if key.endswith(("_file", "_files", "_implementation", "_implementation_internal")):
        return "/" in str(value)
    return key in ("auto_map", "custom_pipelines", "trust_remote_code")
