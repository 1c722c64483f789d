"""Imports the folder of a LeRobot checkpoint, and checks the ECM against LeRobot's own loop."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import safetensors.numpy

from skill_marshal_core.ecm.format import Ecm, parse_ecm
from skill_marshal_core.ecm.lerobot import LEROBOT_KEY, LeRobotTerms
from skill_marshal_core.ecm.save_ecm import encode
from skill_marshal_core.errors import BadArgumentError, Code, MarshalError
from skill_marshal_core.files import file_digest, open_file
from skill_marshal_core.policies.chunk_run import ChunkRun
from skill_marshal_core.policies.importers.inputs import stated_inputs
from skill_marshal_core.policies.importers.source import Imported, Request
from skill_marshal_core.policies.lerobot import checkpoint as names
from skill_marshal_core.policies.lerobot.checkpoint import Checkpoint
from skill_marshal_core.policies.lerobot.model import LOAD_SECONDS, RUNTIME
from skill_marshal_core.policies.lerobot.planner import LeRobotPlanner, noise_seed
from skill_marshal_core.policies.planner import Query
from skill_marshal_core.policies.surroundings import Surroundings
from skill_marshal_core.runtimes.process import RuntimeProcess
from skill_marshal_core.runtimes.setting import interpreter
from skill_marshal_core.schema import validate

TOLERANCE, HALF_TOLERANCE = 1e-3, 5e-2
"""The most that an action may differ from LeRobot's: a sampler adds up rounding, most in half precision."""

_NO_LIMIT = float(np.finfo(np.float32).max)
_PLACES = (".", "pretrained_model", "checkpoints/last/pretrained_model")
_HUB_NAME = r"(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?"


def recognises(source: str) -> bool:
    """Whether `source` is a checkpoint's folder, a training run's that holds one, or the weights in one."""
    return _folder(source) is not None


def _folder(source: str) -> Path | None:
    path = Path(source).expanduser()
    places = [path.parent] if path.name in (names.WEIGHTS, names.CONFIG) else [path / place for place in _PLACES]
    return next((place for place in places if (place / names.CONFIG).is_file()), None)


def convert(request: Request, terms: Mapping[str, Any]) -> Imported:
    """Makes an ECM that pins the checkpoint's files.

    Raises:
        MarshalError: The checkpoint is unsafe or does not fit the task, there is no runtime, or the actions differ.
    """
    options, folder = request.options, cast(Path, _folder(request.source))
    options.allow_only("a LeRobot checkpoint", "input", "chunk", "prompt", "delay", "image_flip")
    if options.settles_normalisation:
        raise BadArgumentError("--normalise and --no-normalise do not apply to a LeRobot checkpoint, which has its own")
    checkpoint = _open(folder, f"{request.source} cannot be imported")
    stated, notes = _terms(checkpoint, request)
    checkpoint.check_fits(stated, request.images)
    interpreter(RUNTIME)
    header = {
        **terms,
        "features": [feature for features in stated.inputs.values() for feature in features],
        "output": "linear",
        **request.format_4_terms,
        "format": 4,
        "files": {name: _pin(path) for name, path in sorted(checkpoint.files.items())},
        LEROBOT_KEY: stated.model_dump(mode="json", exclude_none=True),
        "provenance": {"imported_from": folder.resolve().name},
    }
    limits = np.full(request.action_size, _NO_LIMIT)
    tensors = {"output_min": -limits, "output_max": limits} if request.action_range else {}
    ecm = parse_ecm(encode(header, tensors), request.source)
    ours, theirs = _both_loops(ecm, checkpoint, notes)
    if not np.isfinite(theirs).all():
        raise request.refusal("it gives NaN on sample inputs", Code.BAD_WEIGHTS)
    gaps = abs(ours - theirs.clip(ecm.output_min, ecm.output_max)) / np.maximum(abs(theirs), 1)
    if not gaps.max() <= (limit := HALF_TOLERANCE if checkpoint.kind.language else TOLERANCE):
        cause = f"on sample inputs the ECM's actions differ from its own by {gaps.max():.2g}, more than {limit}"
        raise request.refusal(cause, Code.BAD_WEIGHTS)
    if not request.action_range and abs(theirs).max() > 2:
        notes.append(f"it gives actions of up to {abs(theirs).max():.3g}, and this task clips them to [-1, 1]")
    kind = f"a LeRobot {checkpoint.kind.title} checkpoint"
    return Imported(ecm, kind, float(gaps.max()), notes, len(gaps), checkpoint.files)


def _open(folder: Path, source: str) -> Checkpoint:
    """The checkpoint in `folder`, with the description of any language model that it builds on."""
    paths = [*folder.glob("*"), *folder.glob(f"{names.TOKENIZER}/*")]
    offered = {path.relative_to(folder).as_posix(): path for path in paths}
    checkpoint = Checkpoint(offered, source)
    if not checkpoint.kind.language:
        return checkpoint
    model = checkpoint.config.vlm_model_name
    if not (match := re.fullmatch(_HUB_NAME, model)):
        raise checkpoint.refusal(f"its vlm_model_name '{model}' is a path outside its folder; give the model's name")
    process = RuntimeProcess(RUNTIME, Path(names.__file__).with_name("find_base.py"))
    base = process.call("find", LOAD_SECONDS, repository=match[1], revision=match[2])
    if base is None:
        cause = f"it builds on {model}, and nothing is downloaded here; run 'hf download {match[1]}' first"
        raise checkpoint.refusal(cause, Code.NOT_FOUND)
    return Checkpoint(offered | {f"{names.BASE}/{path.name}": path for path in Path(base).iterdir()}, source)


def _terms(checkpoint: Checkpoint, request: Request) -> tuple[LeRobotTerms, list[str]]:
    """How the checkpoint will be run, and notes on that. One state and one image input may be left to be worked out."""
    config, options, renamed = checkpoint.config, request.options, checkpoint.renamed
    given, rest = stated_inputs([*config.input_features, *renamed], request)
    inputs = {renamed.get(name, name): features for name, features in given.items()}
    if len(inputs) < len(given):
        raise request.refusal(f"--input gives one input twice, as it renames {renamed}", Code.BAD_PARAMETER)
    for visual in (False, True):
        left = [feature for feature in rest if (feature in request.images) == visual]
        free = [
            name
            for name, taken in config.input_features.items()
            if name not in inputs and (taken.type == "VISUAL") == visual
        ]
        if left and len(free) != 1:
            cause = f"its inputs are {', '.join(config.input_features)}; say which takes '{left[0]}' with --input"
            raise request.refusal(cause, Code.CONTRACT_MISMATCH)
        inputs |= {free[0]: left} if left else {}
    inputs = {name: inputs[name] for name in config.input_features if name in inputs}
    ensemble = None if options.chunk else config.temporal_ensemble_coeff
    if ensemble is not None and options.delay:
        raise BadArgumentError("temporal ensembling plans at each step, so it allows no --delay; --chunk turns it off")
    chunk = options.chunk or config.n_action_steps
    stated = {"inputs": inputs, "sizes": request.features, "action_size": request.action_size, "chunk": chunk}
    stated |= {"history": config.n_obs_steps, "prompt": options.prompt, "ensemble": ensemble}
    notes = [f"{name} takes {', '.join(features)}" for name, features in inputs.items()]
    notes += [f"{name} is left out" for name in config.input_features if name not in inputs]
    if config.temporal_ensemble_coeff is not None:
        notes.append("--chunk turns its temporal ensembling off" if options.chunk else "it uses temporal ensembling")
    notes.append(f"it plans once in {chunk} steps, from the last {config.n_obs_steps} observation(s)")
    return validate(LeRobotTerms, stated, request.source, Code.BAD_FILE), notes


def _pin(path: Path) -> dict[str, Any]:
    with open_file(path) as stream:
        return {"sha256": file_digest(stream), "size": path.stat().st_size}


def _both_loops(ecm: Ecm, checkpoint: Checkpoint, notes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Our actions and LeRobot's, (steps, actions), on sample observations that reach into a second chunk."""
    terms, rng = cast(LeRobotTerms, ecm.external), np.random.default_rng(0)
    steps, cameras = terms.chunk + 2, ecm.contract.images or {}
    states = _sample_states(terms, checkpoint, steps, notes)
    # A few pictures serve in turn, so that a long chunk of large ones takes little memory.
    pictures = {name: rng.integers(0, 256, (3, *each.shape), np.uint8) for name, each in cameras.items()}
    contract = ecm.contract.model_copy(update={"delay": None, "image_flip": None})
    with tempfile.TemporaryDirectory(prefix="skill-marshal-") as folder:
        places = {pinned.sha256: checkpoint.files[name] for name, pinned in (contract.files or {}).items()}
        for sha256, path in places.items():
            Path(folder, sha256).symlink_to(path.absolute())
        plain = replace(ecm, contract=contract, folder=Path(folder))
        planner = LeRobotPlanner(plain)
        try:
            model = planner.model()
        except MarshalError as error:
            cause = error.message.removeprefix(f"the LeRobot checkpoint of ECM {ecm.id[:12]}: ")
            raise checkpoint.refusal(cause, error.code) from None
    around = Surroundings(np.zeros(1, int), np.zeros(1, int), lambda name, _: pictures[name][around.steps % 3])
    run, ours = ChunkRun(plain, planner, np.arange(ecm.input_size), around), np.zeros((steps, 1, ecm.action_size))
    for step in range(steps):
        around.steps[0] = step
        run.act(states[step, None], np.ones(1, bool), ours[step])
    seen = planner.row(Query(states, pictures, [], 0, 0)).observations
    options = {"prompt": terms.prompt or "", "chunk": terms.chunk, "ensemble": terms.ensemble}
    seeds = [noise_seed(0, step) for step in range(steps)]
    return ours[:, 0], model.process.call("select_actions", LOAD_SECONDS, observations=seen, seeds=seeds, **options)


def _sample_states(terms: LeRobotTerms, checkpoint: Checkpoint, steps: int, notes: list[str]) -> np.ndarray:
    """State features (steps, inputs) like those that it was trained on. It notes an input with no statistics."""
    statistics: dict[str, np.ndarray] = {}
    for step in checkpoint.steps:
        if step.registry_name == "normalizer_processor" and step.state_file:
            try:
                statistics |= safetensors.numpy.load_file(checkpoint.files[step.state_file])
            except (safetensors.SafetensorError, TypeError) as error:
                raise checkpoint.refusal(f"{step.state_file} cannot be read: {error}") from None
    rng, blocks = np.random.default_rng(1), [np.zeros((steps, 0))]
    for name, features in terms.inputs.items():
        if features[0] not in terms.sizes:
            continue
        own = {key.rpartition(".")[2]: each for key, each in statistics.items() if key.rpartition(".")[0] == name}
        size = sum(terms.sizes[feature] for feature in features)
        mean, deviation = own.get("mean", np.zeros(size)), own.get("std", np.ones(size))
        if "min" in own and "max" in own:
            mean, deviation = (own["max"] + own["min"]) / 2, (own["max"] - own["min"]) / 2
        if not own:
            notes.append(f"it holds no statistics for {name}, which is therefore not normalised")
        if mean.shape != (size,):
            cause = f"its input '{name}' takes {mean.size} values, but is given {size} by {', '.join(features)}"
            raise checkpoint.refusal(cause, Code.CONTRACT_MISMATCH)
        blocks.append(mean + deviation * rng.uniform(-1, 1, (steps, size)))
    return np.hstack(blocks)
