"""Turns records into messages and back. Only Python numbers go in: a NumPy scalar aborts the process at publish."""

from __future__ import annotations

import array
import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from builtin_interfaces.msg import Time
from skill_marshal import msg, srv

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.evaluation.evidence import Evidence
from skill_marshal_core.fleet.standings import Standing
from skill_marshal_core.governance import changes
from skill_marshal_core.governance.intake import Candidate, Offer, read_edit
from skill_marshal_core.governance.revision import deployed_task
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.plan import Plan
from skill_marshal_core.library.records import ActiveEcm, Decision, EpisodeRecord, Release
from skill_marshal_core.schema import parse_yaml, read_yaml, validate
from skill_marshal_core.tasks.spec import Task, load_task
from skill_marshal_core.text import storable
from skill_marshal_ros.runtime import refuse_options

COMMAND_SERVICES: dict[type[changes.Command], tuple[Any, str]] = {
    changes.Review: (srv.ReviewProposal, "review_proposal"),
    changes.Withdraw: (srv.WithdrawProposal, "withdraw_proposal"),
    changes.Extend: (srv.ExtendProposal, "extend_proposal"),
    changes.ExtendTrial: (srv.ExtendProposal, "extend_trial"),
    changes.SupplyOutcome: (srv.SupplyOutcome, "supply_outcome"),
    changes.Pin: (srv.PinRobot, "pin_robot"),
    changes.Rollback: (srv.Rollback, "rollback"),
    changes.Retire: (srv.Retire, "retire"),
    changes.Revise: (srv.ReviseTask, "revise_task"),
    changes.Pause: (srv.SetPaused, "set_paused"),
    changes.Anchor: (srv.SetAnchor, "set_anchor"),
    changes.Pardon: (srv.LiftQuarantine, "lift_quarantine"),
}
"""The governor's service for each command. Its request has the command's fields."""
COMMAND_OPTIONS: dict[type[changes.Command], tuple[str, ...]] = {
    changes.Rollback: ("skill", "force", "dry_run"),
    changes.Review: ("force",),
    changes.ExtendTrial: ("robots",),
}
"""The fields that travel in `options`, since a released service can gain none."""
_DETAILS = {"rate", "phase", "robot", "trial", "safety_hold"}
"""The fields of an episode that travel in `details_json`."""


def _stamp(time: float) -> Time:
    return Time(sec=int(time), nanosec=int(time % 1 * 1e9))


def detail(message: Any, key: str) -> object:
    """The value of `key` in a message's `details_json`, or None."""
    try:
        return json.loads(message.details_json)[key]
    except (ValueError, LookupError, TypeError):
        return None


def decision_message(decision: Decision) -> msg.Decision:
    message = msg.Decision(
        verdict=decision.verdict,
        reason=decision.reason,
        skill=decision.skill,
        kind=decision.kind,
        proposal_id=decision.proposal_id,
        decision_id=decision.id,
        generation=decision.generation,
        activated=decision.activated,
        selector=decision.selector,
        actor=decision.actor,
        stamp=_stamp(decision.time),
        details_json=decision.model_dump_json(),
    )
    if ecm := decision.ecms.get(decision.skill):
        message.label, message.ecm_id = ecm.label, ecm.id
    if decision.evidence.get("comparisons"):
        deciding = Evidence.model_validate(decision.evidence).comparisons[0]
        message.pairs = len(deciding.seeds)
        message.incumbent_rate, message.candidate_rate = deciding.reference.rate, deciding.candidate.rate
        message.difference = deciding.difference
        message.difference_low, message.difference_high = deciding.interval
    elif (tests := decision.evidence.get("tests")) and (test := Standing.model_validate(tests[0])).known:
        message.pairs, message.difference = test.known, test.difference
        message.incumbent_rate, message.candidate_rate = test.incumbent / test.known, test.candidate / test.known
        message.difference_low, message.difference_high = test.interval or (-1.0, 1.0)
    return message


def ecm_message(skill: str, ecm: ActiveEcm) -> msg.Ecm:
    return msg.Ecm(skill=skill, label=ecm.label, id=ecm.id, task=ecm.task)


def release_message(release: Release, plan: Plan | None = None) -> msg.Release:
    more = {"plan": plan.model_dump(mode="json")} if plan and plan != Plan() else {}
    return msg.Release(
        generation=release.generation,
        ecms=[ecm_message(skill, ecm) for skill, ecm in release.ecms.items()],
        compositions=list(release.compositions),
        decision_id=release.decision_id,
        details_json=json.dumps(release.model_dump(mode="json") | more, separators=(",", ":")),
    )


def episode_message(episode: EpisodeRecord) -> msg.Episode:
    fields, details = episode.model_dump(exclude={"time", "ran", *_DETAILS}), episode.model_dump_json(include=_DETAILS)
    return msg.Episode(stamp=_stamp(episode.time), details_json=details, **fields)


def read_episode(message: msg.Episode) -> EpisodeRecord:
    fields = {name: getattr(message, name) for name in EpisodeRecord.model_fields if hasattr(message, name)}
    for name in ("phase", "robot", "trial"):
        if isinstance(text := detail(message, name), str):
            fields[name] = storable(text[:200])
    fields["safety_hold"] = detail(message, "safety_hold") is True
    if isinstance(rate := detail(message, "rate"), int | float) and 0 < rate < math.inf:
        fields["rate"] = rate
    time = message.stamp.sec + message.stamp.nanosec / 1e9
    return validate(EpisodeRecord, {**fields, "time": time}, "the episode", Code.BAD_PARAMETER)


def command_request(command: changes.Command) -> Any:
    """The request for a command's service. An option at its default is left out, which an older governor needs."""
    request = COMMAND_SERVICES[type(command)][0].Request
    fields = command.model_dump(include=set(request.get_fields_and_field_types()))
    options = command.model_dump(include=set(COMMAND_OPTIONS.get(type(command), ())), exclude_defaults=True)
    if isinstance(command, changes.Revise):
        fields["task_yaml"] = yaml.safe_dump(command.task.model_dump(mode="json"), sort_keys=False)
    texts = {key: ",".join(value) if isinstance(value, tuple) else str(value) for key, value in options.items()}
    return request(**fields, options=[msg.KeyValue(key=key, value=text) for key, text in texts.items()])


def read_command(kind: type[changes.Command], request: Any, library: Library) -> changes.Command:
    """The command in a request. Sizes that a task leaves out are the deployed task's."""

    def deployed_sizes(outline: Task) -> tuple[int, dict[str, int]]:
        task = deployed_task(library, library.active(), outline.name)
        return task.action_size, task.features

    fields = {name: getattr(request, name) for name in kind.model_fields if hasattr(request, name)}
    fields |= {option.key: option.value for option in request.options}
    if kind is changes.Revise:
        fields["task"] = load_task(parse_yaml(request.task_yaml, "task_yaml"), find_sizes=deployed_sizes)
    command: changes.Command = validate(kind, fields, "the request", Code.BAD_PARAMETER)
    return command


def offer_fields(offer: Offer) -> dict[str, Any]:
    """The fields of a `ProposeUpdate` request. A composition carries its whole task, so it names no file."""
    also = [
        msg.Candidate(skill=each.skill, path=each.path, data=array.array("B", each.content), label=each.label)
        for each in offer.candidates
    ]
    text = yaml.safe_dump(offer.composition.model_dump(mode="json"), sort_keys=False) if offer.composition else ""
    terms = {name: getattr(offer, name) for name in ("selector", "dry_run", "actor", "reason")}
    return {"also": also, "composition_yaml": text, **terms}


def read_offer(request: Any, library: Library) -> Offer:
    """The offer in a `ProposeUpdate` request or an `EvaluateUpdate` goal."""
    parts = [request, *request.also] if request.skill or request.path or request.data else request.also
    for part in (request, *request.also):
        refuse_options(part)
    if request.composition and request.composition_yaml:
        raise MarshalError(Code.BAD_PARAMETER, "give either composition or composition_yaml")
    composition = None
    if path := request.composition:
        composition = read_edit(library, read_yaml(path), path, Path(path).parent)
    elif text := request.composition_yaml:
        composition = read_edit(library, parse_yaml(text, "composition_yaml"), "composition_yaml")
    candidates = [Candidate(part.skill, part.path, bytes(part.data), part.label) for part in parts]
    return Offer(candidates, composition, request.selector, request.dry_run, request.actor, request.reason)


def read_features(observation: msg.Observation) -> dict[str, np.ndarray]:
    names, sizes, values = observation.names, observation.sizes, np.asarray(observation.values)
    if len(names) != len(sizes) or sum(sizes) != len(values):
        raise MarshalError(
            Code.BAD_PARAMETER,
            f"the observation has {len(names)} names, {len(sizes)} sizes that sum to {sum(sizes)}, "
            f"and {len(values)} values",
        )
    features, start = {}, 0
    for name, size in zip(names, sizes, strict=True):
        features[name], start = values[start : start + size], start + size
    return features
