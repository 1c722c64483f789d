"""The folders from which the governor reads a file that a proposal names."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from skill_marshal_core.evaluation.settings import Settings
from skill_marshal_core.files import shipped


def proposal_folders(settings: Settings, library: Path) -> list[Path]:
    """The configured folders, or else the usual ones, and always the shipped files. Links are resolved."""
    folders = [_real(folder) for folder in settings.proposal_folders] or _usual(library)
    folders += [_real(shipped("config")), _real(shipped("skills"))]
    outermost = (each for each in folders if not any(parent in folders for parent in each.parents))
    return list(dict.fromkeys(outermost))


def _usual(library: Path) -> list[Path]:
    """The places where people keep their work. This is the whole list."""
    found = [
        "~",
        *("/tmp", "/var/tmp", *_listed("TMPDIR")),
        *("/mnt", "/media", "/srv"),
        shipped(),
        _real(library).parent,
        *_working_folder(),
        *(install.parent for install in _listed("COLCON_PREFIX_PATH")),
        *(share for prefix in _listed("AMENT_PREFIX_PATH") if (share := prefix / "share/skill_marshal").is_dir()),
    ]
    # A service starts in the root folder, which must not open everything.
    return [folder for folder in map(_real, found) if folder.parents]


def _working_folder() -> list[Path]:
    with contextlib.suppress(FileNotFoundError):
        return [Path.cwd()]
    return []


def _listed(variable: str) -> list[Path]:
    return [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if entry]


def _real(folder: object) -> Path:
    return Path(os.path.realpath(os.path.expanduser(str(folder))))  # noqa: PTH111 (`Path` raises with no home)
