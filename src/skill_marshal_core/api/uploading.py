"""Sends a skill's large files ahead of the request that names them, so that the request itself stays small."""

from __future__ import annotations

import dataclasses
import io
from pathlib import Path

from skill_marshal_core.ecm.format import read_contract
from skill_marshal_core.files import LARGE_BYTES, open_file
from skill_marshal_core.governance.intake import Candidate, Offer
from skill_marshal_core.library.pinned import files_beside, pinned_in
from skill_marshal_core.library.transfer import Progress, PutPiece, send
from skill_marshal_core.schema import digest


def send_ahead(offer: Offer, put: PutPiece, progress: Progress) -> Offer:
    """Uploads what the receiver lacks of an offer's large ECMs and pinned files, and returns it without them.

    A candidate that is given by its path is left for the receiver to read.
    """

    def sent(candidate: Candidate) -> Candidate:
        if not candidate.content or candidate.path:
            return candidate
        send_pinned(candidate.content, candidate.folder, candidate.source, put, progress)
        if len(candidate.content) <= LARGE_BYTES:
            return dataclasses.replace(candidate, folder="")
        send(io.BytesIO(candidate.content), ecm_id := digest(candidate.content), put, progress)
        return dataclasses.replace(candidate, content=b"", folder="", upload=ecm_id)

    return dataclasses.replace(offer, candidates=list(map(sent, offer.candidates)))


def send_pinned(content: bytes, folder: str, source: str, put: PutPiece, progress: Progress) -> None:
    """Checks the files in `folder` that the ECM in `content` pins, and uploads them. `source` names it in errors."""
    if folder and pinned_in(io.BytesIO(content)):
        for file in files_beside(read_contract(content, source), Path(folder), source):
            with open_file(file.path) as stream:
                send(stream, file.id, put, progress)
