"""What the runtime `lerobot` runs at import, to find a language model in its cache. It imports nothing of ours."""

from __future__ import annotations

import importlib
from pathlib import Path


def find(repository: str, revision: str | None) -> str | None:
    """The folder of a model that Hugging Face's cache already holds, or None."""
    hub = importlib.import_module("huggingface_hub")
    found = hub.try_to_load_from_cache(repository, "config.json", revision=revision)
    return str(Path(found).parent) if isinstance(found, str) else None
