"""A YAML loader that refuses what PyYAML would misread, or would take minutes or gigabytes over."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import yaml

MAX_YAML_BYTES = 1 << 20
MAX_YAML_VALUES = 20_000
MAX_YAML_DEPTH = 32
MAX_YAML_SCALAR = 10_000


class LimitError(yaml.MarkedYAMLError):
    """Raised for valid YAML that exceeds a limit on size or depth."""


class _Extent(NamedTuple):
    """The size of a node, with its aliases written out."""

    values: int
    characters: int
    depth: int


class StrictLoader(yaml.SafeLoader):
    """A safe YAML loader that limits size and depth, and refuses repeated keys and numbers in base 8 or 60.

    It checks the limits as each node is read, so a refusal comes before any alias is expanded.
    """

    def __init__(self, stream: bytes | str) -> None:
        super().__init__(stream)
        self._anchored: dict[yaml.Node, _Extent] = {}
        self._values = self._characters = self._depth = self._deepest = 0

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event: Any = self.peek_event()
        if self.check_event(yaml.AliasEvent):
            node = super().compose_node(parent, index)
            if node not in self._anchored:
                raise yaml.MarkedYAMLError(problem=f"*{event.anchor} contains itself", problem_mark=event.start_mark)
            self._count(self._anchored[node], event)
            return node

        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        self._count(_Extent(1, _length(event), 1), event)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor is not None:
            depth = self._deepest - self._depth
            self._anchored[node] = _Extent(self._values - values, self._characters - characters, depth)
        self._deepest = max(self._deepest, deepest)
        if isinstance(node, yaml.MappingNode):
            _refuse_repeated_keys(node)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        _refuse_other_bases(node)
        try:
            return super().construct_object(node, deep)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            # PyYAML converts a value such as 2025-02-30 or `!!bool maybe` with no check of its own.
            problem = f"{node.value!r:.60} is no valid {node.tag.rpartition(':')[2]}; quote it to make it text"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def _count(self, extent: _Extent, event: Any) -> None:
        self._values += extent.values
        self._characters += extent.characters
        self._deepest = max(self._deepest, self._depth + extent.depth)
        for found, limit, what in (
            (self._deepest, MAX_YAML_DEPTH, "levels of nesting"),
            (self._values, MAX_YAML_VALUES, "keys and values"),
            (self._characters, MAX_YAML_BYTES, "characters"),
        ):
            if found > limit:
                problem = f"over the limit of {limit:,} {what}, counting each alias as what it stands for"
                raise LimitError(problem=problem, problem_mark=event.start_mark)


class TextLoader(StrictLoader):
    """A `StrictLoader` that keeps scalars as text, so that labels such as 007, 1.10 and no keep their spelling."""


TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in StrictLoader.yaml_implicit_resolvers.items()
}


def _length(event: Any) -> int:
    text = event.value if isinstance(event, yaml.ScalarEvent) else ""
    if len(text) > MAX_YAML_SCALAR:
        problem = f"over the limit of {MAX_YAML_SCALAR:,} characters in one value"
        raise LimitError(problem=problem, problem_mark=event.start_mark)
    text.encode()  # An escape can spell half of a surrogate pair, which no message or file can carry.
    return len(text)


def _refuse_other_bases(node: yaml.Node) -> None:
    """Refuses numbers such as 050 and 1:30, which PyYAML would read as 40 and 90."""
    if node.tag.endswith((":int", ":float")) and re.fullmatch(r"[-+]?0[\d_]+|.*:.*", str(node.value)):
        problem = f"{node.value!r:.60} would be read in base 8 or 60; write a plain number, or quote it to make it text"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)


def _refuse_repeated_keys(node: yaml.MappingNode) -> None:
    """Refuses a key that is given twice, where PyYAML would let the second overwrite the first."""
    seen = set()
    for key, _ in node.value:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(key.value)
