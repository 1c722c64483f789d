"""Finds what ROS would silently drop or misread in a node's parameter files and arguments.

The launch file uses it too, on ROS's own Python, so it needs neither rclpy nor pydantic.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import yaml

from skill_marshal_core.errors import Code, MarshalError

NODES = ("governor", "version_server", "scheduler", "sim_robot", "robot_bridge")
ROS_OWN = ("use_sim_time", "start_type_description_service", "qos_overrides")
"""How the names of the parameters that every node has begin."""
_SHARED = {"library", "first_seed"}
"""The parameters that several of our nodes have."""


class _Section(NamedTuple):
    """One `ros__parameters` block. `key` is the keys above it, joined into a node's name or a pattern of names."""

    key: str
    entries: list[tuple[yaml.Node, yaml.Node]]

    @property
    def node(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def has_namespace(self) -> bool:
        return "/" in self.key[1:]

    @property
    def names(self) -> list[str]:
        """The parameters that it sets, besides ROS's own."""
        return [str(name.value) for name, _ in self.entries if not str(name.value).startswith(ROS_OWN)]

    def matches(self, full_name: str) -> bool:
        """By rclpy's rule: `/*` stands for one part of a name, and `/**` for any number."""
        wild = {"*": r"/\w+", "**": r"(/\w+)*"}
        parts = self.key.removeprefix("/").split("/")
        return bool(re.fullmatch("".join(wild.get(part, re.escape(f"/{part}")) for part in parts), full_name))

    def nearly_names(self, node: str) -> bool:
        spelt = self.node.lower().removesuffix("_node")
        return difflib.get_close_matches(spelt, {node, *NODES}, n=1, cutoff=0.85) == [node]

    def is_meant_for(self, node: str, own: Collection[str], known: Collection[str]) -> bool:
        """Whether it names `node` or nearly does, or sets what is `own` and is not for another package's node."""
        ours = set(own).intersection(self.names)
        if self.nearly_names(node):
            return True
        if any(map(self.nearly_names, NODES)):
            return bool(ours - _SHARED)
        return bool(ours) and (self.node in ("*", "**") or set(self.names) <= {*own, *known})


def named_in(arguments: Sequence[str]) -> list[Path]:
    """The parameter files on a node's command line, without pipes, which ROS has emptied by now.

    Raises:
        MarshalError: A parameter is given where ROS does not look, or as a number that it would misread.
    """
    files, for_ros = [], False
    for flag, value in pairwise(arguments):
        for_ros = flag == "--ros-args" or (for_ros and flag != "--")
        if flag in ("--params-file", "--param", "-p") and not for_ros:
            raise MarshalError(Code.BAD_PARAMETER, f"ROS ignores '{flag} {value}' unless --ros-args comes before it")
        if flag == "--params-file":
            files.append(Path(value))
        elif flag in ("--param", "-p"):
            _refuse_octal(value.partition(":=")[2], f"{flag} {value}")
    return [file for file in files if file.is_file()]


def check(path: Path, full_name: str, own: Collection[str] = (), known: Collection[str] = ()) -> list[str]:
    """Checks a parameter file for one node. What is there for other nodes is left alone.

    Args:
        path: The file.
        full_name: The node's name with its namespace, such as `/cell_1/governor`.
        own: The names of the node's parameters, where they are known.
        known: Those of all our nodes' parameters.

    Returns:
        A warning for each part that seems meant for the node, and has no effect.

    Raises:
        MarshalError: The file is empty, all that it has for the node misses it, or a value would be misread.
    """
    sections, (namespace, _, node) = _read(path), full_name.rpartition("/")
    if not any(section.entries for section in sections):
        raise MarshalError(Code.BAD_CONFIG, f"{path} sets no parameter; config/params.yaml shows the form")
    taken = [section for section in sections if section.matches(full_name)]
    for section in taken:
        _refuse_misread(section, path)
    missed = [section for section in sections if section not in taken and section.is_meant_for(node, own, known)]
    # A file that spells this node's namespace out may hold the same for other robots' namespaces.
    own_keys = {full_name, f"{namespace}/**" if namespace else full_name}
    spelt_out = {section.node for section in taken if f"/{section.key.removeprefix('/')}" in own_keys}
    missed = [section for section in missed if not (section.has_namespace and section.node in spelt_out)]
    warnings = [
        f"{path}: the parameters under '{section.key}' are ignored, since this node is {full_name}; "
        f"write '/**/{node}' to reach it in any namespace"
        for section in missed
    ]
    if not any(section.names or section.node == node for section in taken) and _is_slip(missed, sections, full_name):
        raise MarshalError(Code.BAD_CONFIG, warnings[0])
    if not (taken or missed or any(section.node in NODES for section in sections)):
        warnings.append(f"{path}: its parameters are ignored, since no key in it matches {full_name}")
    return warnings + [f"{path}: {each}" for each in _without_effect(taken, node, own)]


def value_of(path: Path, full_name: str, name: str) -> str | None:
    """The text that a file gives a node's parameter, or None."""
    entries = [entry for section in _read(path) if section.matches(full_name) for entry in section.entries]
    return next((str(value.value) for key, value in reversed(entries) if key.value == name), None)


def _is_slip(missed: list[_Section], sections: list[_Section], full_name: str) -> bool:
    """Whether the parts that miss a node are surely its own, and not another robot's or another package's."""
    namespace, _, node = full_name.rpartition("/")
    filled = [section for section in sections if section.names]
    serves_here = any(section.matches(f"{namespace}/{other}") for section in filled for other in NODES)
    return any(
        all(each in missed for each in filled)
        or (section.nearly_names(node) and not (serves_here and section.node == node and section.has_namespace))
        for section in missed
    )


def _without_effect(taken: list[_Section], node: str, own: Collection[str]) -> Iterator[str]:
    """Says which values that are given to the node by name are another node's, or lose to a wildcard further down."""
    for index, section in enumerate(taken):
        if section.node == node:
            for name in section.names:
                if own and name not in own:
                    yield f"the parameter {name} under '{section.key}' is ignored, since {node} has no such parameter"
                for later in taken[index + 1 :]:
                    if later.node != node and name in later.names:
                        yield f"the parameter {name} under '{section.key}' is ignored, as '{later.key}' sets it too"


def _read(path: Path) -> list[_Section]:
    """A file's sections, in the order in which ROS applies them. Those with one key are joined, as ROS joins them."""
    joined: dict[str, list[tuple[yaml.Node, yaml.Node]]] = {}
    try:
        for document in yaml.compose_all(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            for key, entries in _sections(document, ""):
                joined.setdefault(key, []).extend(entries)
    except (OSError, RecursionError, yaml.YAMLError) as error:
        raise MarshalError(Code.BAD_CONFIG, f"cannot read {path}: {' '.join(str(error).split())}") from None
    return [_Section(key, entries) for key, entries in joined.items()]


def _sections(tree: yaml.Node, above: str) -> Iterator[_Section]:
    for key, value in tree.value if isinstance(tree, yaml.MappingNode) else ():
        if not str(key.value).startswith("ros__parameters"):
            yield from _sections(value, f"{above.removesuffix('/')}/{key.value}" if above else str(key.value))
        elif isinstance(value, yaml.MappingNode):
            yield _Section(above, value.value)


def _refuse_misread(section: _Section, path: Path) -> None:
    seen = set()
    for key, value in section.entries:
        if isinstance(value, yaml.ScalarNode | yaml.SequenceNode):
            place = f"{path}, line {key.start_mark.line + 1}, {key.value}"
            if str(key.value) in seen:
                raise MarshalError(Code.BAD_CONFIG, f"{place}: it is given twice under '{section.key}'")
            seen.add(str(key.value))
            if isinstance(value, yaml.ScalarNode) and value.style not in ("'", '"'):
                _refuse_octal(value.value, place)


def _refuse_octal(text: str, place: str) -> None:
    if re.fullmatch(r"[-+]?0[0-7]+", text.strip()) and int(text, 8) != int(text):
        raise MarshalError(
            Code.BAD_CONFIG,
            f"{place}: ROS would read {text} in base 8, as {int(text, 8)}; write a plain number, or quote it",
        )
