"""Decides which of a checkpoint's values can be left out. One that may change an action never is, unasked."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from skill_marshal_core.policies.importers.source import Request
from skill_marshal_core.policies.importers.weights import is_tensor

_NOISE = re.compile(
    r"(^|[._])log_?std(_\w+)?($|\.)"
    r"|(^|\.)(fc_)?(sigma|std)(_head|_layer)?\.(weight|bias)$"
)
_SPREAD = re.compile(r"(^|\.)(sigma|std|std_param|action_(std|var))$")
_OPTIMISER = re.compile(r"(?i)(^|[._])optim(i[sz]er)?s?($|[._\d])")
_TRAINING_PART = re.compile(
    r"_?(target_)?(critics?|value|vf|qf|q(?=\d|_net)|teacher|privileged|rnd|rewards?|returns?|ret|disc(riminator)?|amp"
    r"|assymetric_vf|central_val(ue)?|scheduler)\d*(_\w*)?|memory_[ct]|target_(policy|actor)|actor_target"
)
_RECORD = re.compile(
    r"(^|_)(steps?|epochs?|iter(ation)?s?|frames?|episodes?|loss(es)?|rewards?|returns?|scores?|lengths?|success|lr|rng"
    r"|seed|version|best|metrics?|time|count|log_alpha|log_ent_coef|random|accuracy|eval|kl|entropy)($|_)"
)
_STORE = re.compile(r"(^|\.)(replay\w*|env_state)\.")
_OBSERVATION = re.compile(r"(?i)(^|[._])(obs|observations?|inputs?)($|[._])")
_ACTION = re.compile(r"(?i)(^|[._])(act|actions?|outputs?)($|[._])")
_STATISTIC = re.compile(r"(?i)norm|rms|mean|std|(^|[._])var|scal|offset|stats|preprocess")
_SETTING = re.compile(
    r"(?i)(obs|observations?|inputs?|states?|actions?)(_rms|_norm\w*)?[._](scale|clip|offset|bias|mean|std)$"
    r"|^mean$|clip_obs|max_action$"
)


def without_training_state(entries: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's values without its optimisers, nor the noise that it explores with."""
    optimisers = tuple({name.partition("param_groups.")[0] + "state." for name in entries if "param_groups." in name})
    return {
        name: value
        for name, value in entries.items()
        if not (name.startswith(optimisers) or _OPTIMISER.search(name))
        and (not _NOISE.search(name) or _OBSERVATION.search(name))
    }


def check_leftovers(
    leftovers: Mapping[str, Any], first_layer: str, spare: Collection[str], request: Request
) -> list[str]:
    """Refuses values that may act on the observation or the action, and gives notes on those that the user replaced.

    Args:
        leftovers: The checkpoint's values that are no part of the ECM.
        first_layer: The name of the network's first layer.
        spare: The names of the layers' tensors that `--key` leaves out, and that cannot feed the network.
    """
    # A teacher or a critic that is itself imported needs what bears its name.
    others_train = not any(map(_TRAINING_PART.fullmatch, first_layer.split(".")))
    suspects = [
        name
        for name, value in leftovers.items()
        if name not in spare
        and not (others_train and _TRAINING_PART.fullmatch(_branch(name, first_layer).rpartition(".")[2]))
        and _may_act(name, value, request)
    ]
    statistics = [name for name in suspects if _may_normalise(name, leftovers[name], request)]
    waived = statistics if request.options.settles_normalisation else []
    if strays := [name for name in suspects if name not in waived]:
        ignore = ",".join(list(dict.fromkeys(_branch(name, first_layer) for name in strays))[:20])
        if statistics == strays:
            raise request.refusal(
                f"{_listed(strays)} may normalise its observations, in a way that the file does not say; give the "
                f"statistics with --normalise, or pass --no-normalise or --ignore {ignore} if the policy uses none"
            )
        also = f", and nor is {_listed(strays[1:])}" if strays[1:] else ""
        layer = request.options.key and strays[0].endswith(".weight") and leftovers[strays[0]].ndim == 2
        way = "list it in --key" if layer else "export the policy to ONNX"
        raise request.refusal(
            f"{strays[0]} is no part of a linear layer of the policy{also}; {way}, or pass "
            f"--ignore {ignore} if that changes no action"
        )
    return [f"left out, as you said how it normalises: {_listed(waived)}"] if waived else []


def _listed(names: list[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if names[8:] else "")


def _branch(name: str, first_layer: str) -> str:
    """The start of `name`, up to and with the first part that the network's name does not share."""
    path = name.split(".")
    starts = (".".join(path[: count + 1]) for count in range(len(path)))
    return next((start for start in starts if not first_layer.startswith(f"{start}.")), name)


def _may_act(name: str, value: Any, request: Request) -> bool:
    """A tensor may, unless its name says what else it is. Other numbers may if their name or size says so."""
    size, widths = math.prod(value.shape), {request.width, request.stacked_width}
    if not size or (_SPREAD.search(name) and size in (1, request.action_size) and not _OBSERVATION.search(name)):
        return False
    last = name.rpartition(".")[2]
    if _STORE.search(name) or (_RECORD.search(last) and not re.search("scale|offset|action", last)):
        return size > 1 and size in widths
    if is_tensor(value):
        return True
    if size == 1:
        return bool(_SETTING.search(name)) and not (value.item() == 1 and name.endswith(("scale", "action")))
    sized = widths & set(value.shape) or (size == request.action_size and _ACTION.search(name))
    of_feature = any(feature in name and size == length for feature, length in request.features.items())
    return bool(sized or of_feature or _STATISTIC.search(name))


def _may_normalise(name: str, value: Any, request: Request) -> bool:
    """Whether a value is a number or a vector that belongs to the observation, by its size or its name."""
    size = math.prod(value.shape)
    picks_columns = size > 1 and is_tensor(value) and not value.is_floating_point()
    if picks_columns or _ACTION.search(name) or name.endswith((".weight", ".bias")) or size not in (1, *value.shape):
        return False
    named = _OBSERVATION.search(name) or re.search("rms|normali[sz]", name)
    return bool(named) or size in {request.width, request.stacked_width} - {request.action_size}
