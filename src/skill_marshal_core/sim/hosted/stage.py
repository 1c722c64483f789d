"""An environment that is built once for a variant of the model, and then serves episode after episode.

`stock` rebuilds the model for each episode, which takes as long as a hundred compiled control steps.
"""

from __future__ import annotations

import copy
import xml.etree.ElementTree as ET
from typing import Any

import numpy as np

from skill_marshal_core.sim.cameras.observed import ObservedCameras
from skill_marshal_core.sim.hosted.stepping import host_kernel
from skill_marshal_core.sim.scene.xml import add_force_sensors
from skill_marshal_core.sim.seeding import episode_rng, model_rng, variant_of
from skill_marshal_core.sim.stock.environment import generator_states, load_variant, make_environment, reseed
from skill_marshal_core.tasks.spec import Task

_ARENA = "64M"
"""MuJoCo's working memory, in place of the 1.3 GB that robosuite reserves. Running out is a warning."""
_ASSETS = ("mesh_", "bvh_", "tex_", "names")
"""The model's large arrays, which no reset edits."""
_LOOKS = ("cam_", "light_", "mat_", "tex_", "site_size", "site_group", "geom_group")
_TETRAHEDRON = "0 0 0  0.01 0 0  0 0.01 0  0 0 0.01"


class Stage:
    """A robosuite environment that is built once, and put back before each episode as the build left it.

    Attributes:
        varies: Whether building the model drew random numbers. If not, this one serves every variant.
        built: The model's `editable_arrays` before any episode.
        cameras: The task's, if the stage is `seen`. Otherwise its model is lightened, and cannot be rendered.
    """

    def __init__(self, task: Task, variant: int, seen: bool = False) -> None:
        env = self.env = make_environment(task)
        self.cameras = ObservedCameras(env, task) if seen else None
        reseed(env, model_rng(variant))
        self.varies, untouched = False, generator_states(env)

        def process(xml: str) -> str:
            self.varies = self.varies or generator_states(env) != untouched
            root = ET.fromstring(xml if seen else lighten(xml))
            add_force_sensors(root, [robot.robot_model.root_body for robot in env.robots])
            return ET.tostring(root, encoding="unicode")

        env.set_xml_processor(process)
        host_kernel(env)
        self._build(variant)
        if task.cameras and not self.varies:
            # A build ends with a reset, and what that did to the looks at random may outlast the next.
            before = looks_of(env)
            self.reset(variant)
            self.varies = edited_look(env, before) is not None

    def load(self, variant: int) -> None:
        """Builds the model of another variant in place of this one's."""
        self._rewind()
        self._build(variant)

    def _build(self, variant: int) -> None:
        env = self.env
        load_variant(env, variant)
        model = env.sim.model._model
        arrays = [*editable_arrays(model).values(), model.opt.gravity, model.opt.wind]
        self.built = copy.deepcopy(editable_arrays(model))
        self._attributes = dict(vars(env))
        self._contents = [(each, copy.copy(each)) for each in (*arrays, *vars(env).values()) if _is_container(each)]

    def reset(self, seed: int) -> dict[str, Any]:
        """Starts the episode of `seed`, and returns its first observation."""
        self._rewind()
        reseed(self.env, episode_rng(seed))
        return dict(self.env.reset())

    def _rewind(self) -> None:
        """Undoes what the last episode did to the model and to the environment's own attributes."""
        vars(self.env).clear()
        vars(self.env).update(self._attributes)
        for container, content in self._contents:
            if isinstance(container, dict | set):
                container.clear()
                container.update(content)
            else:
                container[:] = content


class Stages:
    """The stages of a task, for any seed. One serves all if the variants of its model are alike."""

    def __init__(self, task: Task, keep: bool = True, seen: bool = False) -> None:
        """Builds the first. With `keep` each variant gets a stage of its own; otherwise one is rebuilt as needed."""
        self._task, self._keep, self._seen = task, keep, seen
        self.first = Stage(task, 0, seen)
        self._built = {0: self.first}

    def for_seed(self, seed: int) -> Stage:
        variant = variant_of(seed) if self.first.varies else 0
        if variant not in self._built and not self._keep:
            self._built = {}
            self.first.load(variant)
            self._built = {variant: self.first}
        elif variant not in self._built:
            self._built[variant] = Stage(self._task, variant, self._seen)
            # robosuite compiles each robot alone as well, into tens of megabytes that no variant changes.
            for robot, twin in zip(self._built[variant].env.robots, self.first.env.robots, strict=True):
                robot.robot_model.set_mujoco_model(twin.robot_model.mujoco_model)
        return self._built[variant]


def editable_arrays(model: Any) -> dict[str, np.ndarray]:
    """The arrays of a MuJoCo model that a reset may edit, by name."""
    fields = {name: getattr(model, name) for name in dir(model) if not name.startswith(("_", *_ASSETS))}
    return {name: field for name, field in fields.items() if isinstance(field, np.ndarray) and field.size}


def is_look(name: str) -> bool:
    """Whether only a camera can tell what the model's array of this name holds."""
    return name.startswith(_LOOKS) or name.endswith(("rgba", "matid"))


def looks_of(env: Any) -> dict[str, np.ndarray]:
    """A copy of each array of the model of `env` that `is_look`."""
    return {name: array.copy() for name, array in editable_arrays(env.sim.model._model).items() if is_look(name)}


def edited_look(env: Any, before: dict[str, np.ndarray]) -> str | None:
    """The name of an array that has changed since `looks_of` gave `before`, or None."""
    return next((name for name, now in looks_of(env).items() if not np.array_equal(now, before[name])), None)


def _is_container(value: object) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0 and value.size > 0 and value.flags.writeable
    return isinstance(value, list | dict | set)


def lighten(xml: str) -> str:
    """Replaces the textures of `xml`, and meshes that are only seen, by tiny ones. Every name and id stays."""
    root = ET.fromstring(xml)
    for size in root.iter("size"):
        size.attrib.pop("nconmax", None)
        size.attrib.pop("njmax", None)
        size.attrib.setdefault("memory", _ARENA)
    for texture in root.iterfind("asset/texture[@name][@file]"):
        kept = {key: value for key, value in texture.items() if key in ("name", "type")}
        texture.attrib = {**kept, "builtin": "flat", "width": "1", "height": "1"}
    # A ray meets what is only seen, and a contact pair may name it.
    if root.find("sensor/rangefinder") is None and root.find("contact/pair") is None:
        low, high = map(int, _weighing_groups(root).split())
        felt = {geom.get("mesh") for geom in root.iter("geom") if not _only_seen(geom, range(low, high + 1))}
        for mesh in root.iterfind("asset/mesh[@name]"):
            if mesh.get("name") not in felt:
                mesh.attrib = {"name": mesh.attrib["name"], "vertex": _TETRAHEDRON}
    return ET.tostring(root, encoding="unicode")


def _weighing_groups(root: ET.Element) -> str:
    compiler = root.find("compiler[@inertiagrouprange]")
    return "0 5" if compiler is None else compiler.attrib["inertiagrouprange"]


def _only_seen(geom: ET.Element, weighing: range) -> bool:
    collides = geom.get("contype") != "0" or geom.get("conaffinity") != "0"
    return not collides and int(geom.get("group", weighing.start)) not in weighing
