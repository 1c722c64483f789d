"""Makes a skill of a policy server, and records what identifies its weights."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from skill_marshal_core.ecm.format import Ecm, parse_ecm
from skill_marshal_core.ecm.save_ecm import encode
from skill_marshal_core.ecm.server import LEAST_TOLERANCE, MOST_TOLERANCE, SAMPLES, SERVER_KEY, full_address
from skill_marshal_core.ecm.wiring import MAX_STEPS
from skill_marshal_core.errors import BadArgumentError, Code, MarshalError
from skill_marshal_core.policies.importers.inputs import mapped_inputs, stated_inputs
from skill_marshal_core.policies.importers.source import Imported, Request, Source
from skill_marshal_core.policies.importers.wide_actions import widen
from skill_marshal_core.policies.server import pins
from skill_marshal_core.policies.server.planner import ServerPlanner
from skill_marshal_core.policies.server.settings import read_limits

_KIND = "a policy server"
_OPTIONS = ("input", "prompt", "chunk", "delay", "history", "history_fill", "image_flip")
_JITTER_MARGIN = 4
"""How many times the jitter that was seen at the import is allowed later."""


def recognises(source: str) -> bool:
    return re.match(r"\w+://", source) is not None


def convert(request: Request, terms: Mapping[str, Any]) -> Imported:
    """Asks the server for its answers to the fixed observations three times, and pins it if they agree."""
    options = request.options
    options.allow_only(_KIND, *_OPTIONS, *(["rescale_actions"] if request.action_range else []))
    if options.normalise:
        raise BadArgumentError(f"--normalise does not apply to {_KIND}, which normalises its own inputs")
    try:
        address = full_address(request.source)
    except ValueError as error:
        raise BadArgumentError(str(error)) from None
    inputs, rest = stated_inputs(mapped_inputs(options), request)
    if taken := inputs.keys() & set(rest):
        raise BadArgumentError(f"--input {min(taken)} has the name of a feature that no input takes")
    server: dict[str, Any] = {
        "address": address,
        "inputs": inputs | {name: [name] for name in rest},
        "sizes": dict(request.features),
        "action_size": request.action_size,
        "history": options.history or 1,
        "history_fill": options.history_fill or "first",
        "prompt": options.prompt,
        "metadata": _steady_metadata(address),
    }
    limits = Source(_KIND, {}, {}, lambda actions: actions, [])
    if request.action_range:
        limits = widen(limits, request, *request.action_range, "impedance_mode" in terms.get("action_options", ()))

    def build(delay: int | None, **found: object) -> Ecm:
        header = {**terms, "features": request.names, "output": "linear", **request.format_4_terms, "format": 4}
        header |= {"delay": delay or None, "provenance": {"imported_from": address}, SERVER_KEY: server | found}
        return parse_ecm(encode(header, limits.tensors), address)

    rounds = _ask_in_three_ways(build(None, chunk=options.chunk or 1), request)
    chunk = options.chunk or min(len(each) for answers in rounds for each in answers)
    first, *others = (np.array([each[: min(chunk, MAX_STEPS)] for each in answers]) for answers in rounds)
    if not np.isfinite([first, *others]).all():
        raise request.refusal("it gives NaN on sample inputs", Code.BAD_WEIGHTS)
    jitter = max(pins.distance(first, each) for each in others)
    tolerance, pin = max(_JITTER_MARGIN * jitter, LEAST_TOLERANCE), {}
    if tolerance <= MOST_TOLERANCE:
        pin = {"answers": first.reshape(SAMPLES, -1).tolist(), "tolerance": tolerance}
        note = f"it is pinned by its answers to {SAMPLES} fixed observations, which may move by {tolerance:.2g}"
    else:
        note = (
            f"it is unpinned: asked again, its answers differed by {jitter:.2g} of their size, so other weights would "
            "go unnoticed, and an update to it needs a person's approval"
        )
    notes = [note, f"it carries out {first.shape[1]} action(s) of each reply; --chunk sets fewer", *limits.notes]
    return Imported(build(options.delay, chunk=first.shape[1], **pin), _KIND, None, notes)


def _steady_metadata(address: str) -> dict[str, str | None]:
    """The server's metadata, with None for what differs between two connections, such as a clock."""
    from skill_marshal_core.policies.server.connection import Connection

    def read() -> dict[str, str]:
        with contextlib.closing(Connection(address, read_limits().timeout)) as connection:
            return pins.entries(connection.metadata)

    one, other = read(), read()
    return {key: one[key] if one.get(key) == other.get(key) else None for key in one | other}


def _ask_in_three_ways(draft: Ecm, request: Request) -> list[list[np.ndarray]]:
    """Its answers one by one, in reverse, and all at once. These differ if it samples, remembers or batches."""
    planner, queries = ServerPlanner(draft), pins.fixed_queries(draft)
    try:
        in_order = [planner.plan([query])[0] for query in queries]
        in_reverse = [planner.plan([query])[0] for query in reversed(queries)][::-1]
        return [[plan.actions for plan in plans] for plans in (in_order, in_reverse, planner.plan(queries))]
    except MarshalError as error:
        assert draft.external
        sent = f"it was sent {', '.join(draft.external.inputs)}; --input NAME=A,B and --prompt change that"
        raise request.refusal(f"{error}; {sent}", Code.CONTRACT_MISMATCH) from None
