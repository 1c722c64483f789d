"""Saves a report where the user asked."""

from __future__ import annotations

from datetime import datetime, timezone
from pathlib import Path

import jinja2

from skill_marshal_core.errors import Code, MarshalError
from skill_marshal_core.files import write_file
from skill_marshal_core.text import printable_lines


def save(path: Path, content: bytes) -> None:
    """Writes a file whole, and reports a failure as a `MarshalError`."""
    try:
        write_file(path, content)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise MarshalError(Code.UNREADABLE_FILE, f"cannot write {path}: {cause}") from error


def percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.1f}"


def save_page(path: Path, template: str, **values: object) -> None:
    """Fills in a template. Every value is escaped, unless the template says otherwise."""
    templates = jinja2.FileSystemLoader(Path(__file__).with_name("templates"))
    environment = jinja2.Environment(loader=templates, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["when"] = lambda time: f"{datetime.fromtimestamp(time, timezone.utc):%Y-%m-%d %H:%M:%S} UTC"
    environment.filters["points"] = lambda fraction: f"{100 * fraction:+.1f}"
    environment.filters["percent"] = percent
    save(path, printable_lines(environment.get_template(template).render(values)).encode())
