"""Trims robosuite's MJCF to what moves or collides, and adds the sensors that the rules read."""

from __future__ import annotations

import xml.etree.ElementTree as ET
from collections.abc import Callable, Sequence

from skill_marshal_core.tasks.rules.base import Rules

ARENA = "16M"
"""MuJoCo's working memory for one episode. Running out is a warning, which stops the probe."""


def touch_sensor(geom: str, body: str) -> str:
    return f"touch/{geom}/{body}"


def force_sensor(robot: int) -> str:
    return f"force/robot{robot}"


def trim(xml: str, rules: type[Rules], robots: Sequence[str] = ()) -> str:
    """Cuts `xml` down to the model that the fast engines step, with the same physics.

    Args:
        robots: Their topmost bodies, if they are not the rules' own.
    """
    root = ET.fromstring(xml)
    parked = {f"{name}_main" for name in rules.parked}
    _remove(root, lambda e: e.tag in ("texture", "material", "camera", "light", "size", "sensor"))
    # Only group 0 gives a body its mass.
    _remove(root, lambda e: e.tag == "geom" and e.get("contype") == e.get("conaffinity") == "0" != e.get("group", "0"))
    _remove(root, lambda e: e.tag == "body" and e.get("name") in parked)
    if not rules.all_sites:
        _remove(root, lambda e: e.tag == "site" and not e.get("name", "").endswith(("_grip_site", "_handle_site")))
    meshes = {geom.get("mesh") for geom in root.iter("geom")}
    _remove(root, lambda e: e.tag == "mesh" and e.get("name") not in meshes)
    for element in root.iter():
        element.attrib.pop("material", None)

    ET.SubElement(root, "size", memory=ARENA)
    sensors = ET.SubElement(root, "sensor")
    for geom, body in rules.touches():
        ET.SubElement(sensors, "contact", name=touch_sensor(geom, body), geom1=geom, body2=body, data="found")
    add_force_sensors(root, robots or [f"robot{robot}_base" for robot in range(len(rules.robots))])
    return ET.tostring(root, encoding="unicode")


def add_force_sensors(root: ET.Element, robots: Sequence[str]) -> None:
    """Adds a sensor of the largest contact force on each robot, after all others. `robots` are their topmost bodies."""
    sensors = ET.SubElement(root, "sensor")
    for robot, body in enumerate(robots):
        ET.SubElement(sensors, "contact", name=force_sensor(robot), subtree1=body, data="force", reduce="maxforce")


def _remove(root: ET.Element, unwanted: Callable[[ET.Element], bool]) -> None:
    for parent in list(root.iter()):
        parent[:] = [child for child in parent if not unwanted(child)]
