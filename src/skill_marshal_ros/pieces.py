"""Carries the pieces of a file in the `options` of the services that once took only whole files."""

from __future__ import annotations

import array
import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from skill_marshal import msg, srv

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import LARGE_BYTES
from skill_marshal_core.governance.intake import Offer
from skill_marshal_core.library.library import Library
from skill_marshal_core.library.objects import ObjectStore
from skill_marshal_core.library.transfer import Piece
from skill_marshal_ros.messages import read_offer
from skill_marshal_ros.runtime import refuse_options

READ_OPTIONS = ("offset", "length")
UPLOAD_OPTIONS = ("upload", "size", "offset")


def as_options(**values: object) -> list[msg.KeyValue]:
    return [msg.KeyValue(key=key, value=str(value)) for key, value in values.items()]


def option(request: Any, key: str) -> str:
    """The value of an option, or nothing."""
    return next((str(each.value) for each in request.options if each.key == key), "")


def _count(request: Any, key: str, default: str = "") -> int:
    if not (text := option(request, key) or default).isdecimal() or len(text) > 18:
        raise MarshalError(Code.BAD_PARAMETER, f"the option '{key}' must be a number of bytes, got '{text:.40}'")
    return int(text)


def takes_no_pieces(error: MarshalError) -> bool:
    """Whether a refusal is that of a node from before pieces."""
    return error.code == Code.BAD_PARAMETER and error.message.startswith("unknown option")


def read_piece(ask: Callable[[Any], Any], name: str, offset: int, length: int) -> Piece | None:
    """Asks a `GetFile` service for a piece of the file `name`. None means that the server gives only whole files."""
    try:
        reply = ask(srv.GetFile.Request(id=name, options=as_options(offset=offset, length=length)))
    except MarshalError as error:
        if takes_no_pieces(error):
            return None
        raise
    place = json.loads(reply.details_json)
    return Piece(bytes(reply.data), place["offset"], place["size"])


def give_piece(read: Callable[[str, int, int], Piece], object_id: str, request: Any, response: Any) -> None:
    """Answers a request for a piece. Every client receives every reply, so none is longer than `LARGE_BYTES`."""
    length = min(_count(request, "length", str(LARGE_BYTES)), LARGE_BYTES)
    piece = read(object_id, _count(request, "offset", "0"), length)
    response.data = array.array("B", piece.data)
    response.details_json = json.dumps({"offset": piece.offset, "size": piece.size})


def put_piece(ask: Callable[[Any], Any], object_id: str, size: int, offset: int, data: bytes) -> int:
    """Sends a piece to the service `propose_update`, and returns how many bytes the governor has."""
    options = as_options(upload=object_id, size=size, offset=offset)
    return int(
        json.loads(ask(srv.ProposeUpdate.Request(data=array.array("B", data), options=options)).details_json)[
            "received"
        ]
    )


def read_uploaded_offer(request: Any, library: Library) -> Offer:
    """As `read_offer`, where a candidate may name its file by the option `upload`."""
    uploads = [option(part, "upload") for part in (request, *request.also)]
    if uploads[0] and not request.skill:
        raise MarshalError(Code.BAD_PARAMETER, "the option 'upload' names the file of a skill, so it needs a skill")
    for part in (request, *request.also):
        refuse_options(part, ("upload",))
        part.options = []
    offer = read_offer(request, library)
    named = zip(offer.candidates, uploads[len(uploads) - len(offer.candidates) :], strict=True)
    return replace(offer, candidates=[replace(candidate, upload=upload) for candidate, upload in named])


def is_piece(request: Any) -> bool:
    """Whether a `ProposeUpdate` request carries a piece, and so is no proposal."""
    return any(each.key in ("size", "offset") for each in request.options)


def take_piece(objects: ObjectStore, request: Any, response: Any) -> None:
    if request.skill or request.path or request.also or request.composition or request.composition_yaml:
        raise MarshalError(Code.BAD_PARAMETER, "a piece carries only data; propose the file once all of it is sent")
    size, offset = _count(request, "size"), _count(request, "offset")
    received = objects.receive(option(request, "upload"), size, offset, bytes(request.data))
    response.message, response.details_json = f"{received:,} of {size:,} bytes", json.dumps({"received": received})
