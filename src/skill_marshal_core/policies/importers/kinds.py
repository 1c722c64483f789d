"""Finds the importer for what the user names: a file, a folder or an address."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from skill_marshal_core.files import read_file
from skill_marshal_core.policies.importers import lerobot, server
from skill_marshal_core.policies.importers.convert import convert
from skill_marshal_core.policies.importers.source import Imported, Request
from skill_marshal_core.policies.importers.weights import MAX_SOURCE_BYTES
from skill_marshal_core.policies.importers.zoo import find_model


class Importer(NamedTuple):
    """Imports one kind of source that is no single file.

    Attributes:
        recognises: Whether the text that the user typed names such a source.
        convert: Makes the ECM, given the request and the keys of the contract that the task settles. It refuses the
            options that it does not read, with `Options.allow_only`, and adds `Request.format_4_terms`.
    """

    recognises: Callable[[str], bool]
    convert: Callable[[Request, Mapping[str, Any]], Imported]


IMPORTERS: list[Importer] = [Importer(kind.recognises, kind.convert) for kind in (server, lerobot)]
"""A source that none of these recognises is a file, or the folder of an rl-baselines3-zoo run."""


def import_policy(request: Request, terms: Mapping[str, Any]) -> Imported:
    """Makes an ECM of `request.source`, whatever its kind.

    Raises:
        MarshalError: It cannot be imported.
    """
    for importer in IMPORTERS:
        if importer.recognises(request.source):
            return importer.convert(request, terms)
    path = find_model(request.path)
    return convert(replace(request, path=path, source=str(path), content=read_file(path, MAX_SOURCE_BYTES)), terms)
