"""The names that select an engine. Settings need them, and must not load the engines."""

from typing import Literal

EngineName = Literal["auto", "stock", "native", "warp", "gymnasium"]
