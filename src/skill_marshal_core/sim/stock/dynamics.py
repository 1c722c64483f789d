"""Applies a task's `dynamics` to robosuite's MJCF."""

from __future__ import annotations

import re
import xml.etree.ElementTree as ET
from collections.abc import Iterator

import numpy as np

from skill_marshal_core.tasks.variation import Dynamics, draw

_ROBOTS_OWN = re.compile(r"(robot|gripper|mount|fixed_mount|mobilebase)\d+_")


def alter_dynamics(xml: str, dynamics: Dynamics, rng: np.random.Generator) -> str:
    """Ranges are drawn from `rng`, which is the generator that the model's variant is built from."""
    root = ET.fromstring(xml)
    damping, friction, mass, grip = (draw(1.0 if each is None else each, rng) for _, each in dynamics)
    for joint in root.iter("joint"):
        if re.match(r"robot\d+_", joint.get("name", "")):
            _scale(joint, "damping", "0", damping)
            _scale(joint, "frictionloss", "0", friction)
    for body in _objects(root.iterfind("worldbody/body"), False) if mass != 1 else ():
        for geom in body.iterfind("geom"):
            _scale(geom, "mass" if "mass" in geom.attrib else "density", "1000", mass)
        for inertial in body.iterfind("inertial"):
            for key in inertial.attrib.keys() & {"mass", "diaginertia", "fullinertia"}:
                _scale(inertial, key, "", mass)
    # A contact takes the larger friction of its two geoms, so a change to an object's alone would not show.
    for geom in root.iterfind("worldbody//geom") if grip != 1 else ():
        sliding, *rest = geom.get("friction", "1").split()
        geom.set("friction", " ".join([repr(float(sliding) * grip), *rest]))
    return ET.tostring(root, encoding="unicode")


def _objects(bodies: Iterator[ET.Element], carried: bool) -> Iterator[ET.Element]:
    """Those of `bodies` and of their children that can move, and are no part of a robot."""
    for body in bodies:
        moves = carried or body.find("joint") is not None or body.find("freejoint") is not None
        if moves and not _ROBOTS_OWN.match(body.get("name", "")):
            yield body
        yield from _objects(body.iterfind("body"), moves)


def _scale(element: ET.Element, key: str, default: str, factor: float) -> None:
    element.set(key, " ".join(repr(float(value) * factor) for value in element.get(key, default).split()))
