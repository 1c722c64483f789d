"""Starts the governor's side, the robot's side, or both. With no arguments: everything, on a simulated robot."""

from __future__ import annotations

import posixpath
from pathlib import Path

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.logging import get_logger
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from skill_marshal_ros import parameter_files

ARGUMENTS = [
    ("namespace", "", "The namespace of every node, but for those that fleet moves.", None),
    ("fleet", "", "The namespace of the governor's side, if that is another.", None),
    ("robot_id", "", "The robot's name in its fleet; by default its namespace.", None),
    ("params_file", "", "A YAML file of parameters; see config/params.yaml.", None),
    ("library", "", "The library's folder; by default $SKILL_MARSHAL_LIBRARY.", None),
    ("role", "all", "Which side to start.", ["all", "governor", "robot"]),
    ("robot", "auto", "auto is sim with role:=all and no sign of a real robot.", ["auto", "sim", "external"]),
    ("bridge", "", "A robot profile, by file or shipped name. It starts robot_bridge.", None),
    ("engine", "", "auto, stock, native or warp; overrides params_file.", None),
    ("selector", "", "certified, or one of the paper's selectors; overrides params_file.", None),
    ("loop", "auto", "What a simulated robot keeps running, or 'none'. auto is params_file's, or peg_in_hole.", None),
    (
        "use_sim_time",
        "",
        "Take message stamps from /clock; overrides params_file.",
        ["", "true", "false", "True", "False"],
    ),
    ("log_level", "info", "The nodes' log level.", ["debug", "info", "warn", "error", "fatal"]),
]
SAFEGUARDS = (
    "approval", "max_force", "max_speed", "max_duration", "tau", "alpha", "min_success", "rollout", "trial_robots",
    "trial_tau", "trial_pairs",
)  # fmt: skip
"""Parameters of the governor that it would be unsafe to believe set. ROS says nothing of an unknown argument."""


def start_nodes(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    role, robot, profile = given["role"], given["robot"], given["bridge"]
    files = [Path(given["params_file"]).expanduser()] if given["params_file"] else []
    # launch_ros would only warn, and the governor would then run on defaults that nobody chose.
    if files and not files[0].is_file():
        raise FileNotFoundError(f"params_file {files[0]} does not exist")

    if ignored := [name for name in SAFEGUARDS if name in given]:
        get_logger("skill_marshal").warning(
            f"{', '.join(ignored)}: IGNORED as a launch argument; put it in params_file"
        )

    def namespace(executable: str) -> str:
        is_moved = given["fleet"] and executable in ("governor", "version_server")
        return f"/{given['fleet'].strip('/')}" if is_moved else given["namespace"]

    def full_name(executable: str) -> str:
        return posixpath.join("/", given.get("ros_namespace") or "", namespace(executable), executable)

    def in_file(executable: str, name: str) -> str | None:
        return parameter_files.value_of(files[0], full_name(executable), name) if files else None

    if robot == "auto":
        simulated = role == "all" and not profile and in_file("governor", "robot") != "external"
        robot = "sim" if simulated else "external"
    if profile and (robot == "sim" or role == "governor"):
        raise ValueError("bridge drives a real robot, so it goes with neither robot:=sim nor role:=governor")

    def node(executable: str, *flags: str, **texts: str) -> Node:
        # The node checks this too, but the others would then run on without it.
        for file in files:
            parameter_files.check(file, full_name(executable))
        own: dict[str, object] = {name: ParameterValue(text, value_type=str) for name, text in texts.items() if text}
        own |= dict.fromkeys(flags, True)
        if given["use_sim_time"]:
            own["use_sim_time"] = given["use_sim_time"].lower() == "true"
        return Node(
            package="skill_marshal",
            executable=executable,
            name=executable,
            namespace=namespace(executable),
            parameters=[*files, own] if own else files,
            ros_arguments=["--log-level", given["log_level"]],
            output="screen",
        )

    # An absolute path also keeps a folder named 123E5 from being read as a number.
    nodes, library = [], given["library"] and str(Path(given["library"]).expanduser().absolute())
    if role != "robot":
        nodes.append(node("governor", library=library, robot=robot, engine=given["engine"], selector=given["selector"]))
        nodes.append(node("version_server", library=library))
    if role != "governor":
        stands_in = robot == "sim" and in_file("scheduler", "stand_ins") is None
        member = {name: given[name] for name in ("robot_id", "fleet")}
        nodes.append(node("scheduler", *["stand_ins"] * stands_in, library=library, **member))
        if robot == "sim":
            default = "peg_in_hole" if in_file("sim_robot", "loop") is None else ""
            nodes.append(node("sim_robot", loop=default if given["loop"] == "auto" else given["loop"] or "none"))
        if profile:
            nodes.append(node("robot_bridge", profile=profile))
    return nodes


def generate_launch_description() -> LaunchDescription:
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=text, choices=choices)
        for name, default, text, choices in ARGUMENTS
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=start_nodes)])
