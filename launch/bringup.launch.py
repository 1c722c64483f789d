"""Starts the governor's side, the robot's side, or both. With no arguments: everything, on a simulated robot."""

from __future__ import annotations

from pathlib import Path

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

ARGUMENTS = [
    ("namespace", "", "The namespace of every node.", None),
    ("params_file", "", "A YAML file of parameters; see config/params.yaml.", None),
    ("library", "", "The library's folder; by default $SKILL_MARSHAL_LIBRARY.", None),
    ("role", "all", "Which side to start.", ["all", "governor", "robot"]),
    ("robot", "auto", "auto is sim with role:=all and no bridge, else external.", ["auto", "sim", "external"]),
    ("bridge", "", "A robot profile, by file or shipped name. It starts robot_bridge.", None),
    ("engine", "", "auto, stock, native or warp; overrides params_file.", None),
    ("selector", "", "certified, or one of the paper's selectors; overrides params_file.", None),
    ("loop", "peg_in_hole", "The composition that a simulated robot keeps running, or 'none'.", None),
    ("use_sim_time", "false", "Take message stamps from /clock.", ["true", "false", "True", "False"]),
    ("log_level", "info", "The nodes' log level.", ["debug", "info", "warn", "error", "fatal"]),
]


def start_nodes(context: LaunchContext) -> list[Node]:
    given = context.launch_configurations
    role, robot, profile = given["role"], given["robot"], given["bridge"]
    if robot == "auto":
        robot = "sim" if role == "all" and not profile else "external"
    if profile and (robot == "sim" or role == "governor"):
        raise ValueError("bridge drives a real robot, so it goes with neither robot:=sim nor role:=governor")
    files = [Path(given["params_file"]).expanduser()] if given["params_file"] else []
    # launch_ros would only warn, and the governor would then run on defaults that nobody chose.
    if files and not files[0].is_file():
        raise FileNotFoundError(f"params_file {files[0]} does not exist")

    def node(executable: str, **texts: str) -> Node:
        own = {name: ParameterValue(text, value_type=str) for name, text in texts.items() if text}
        return Node(
            package="skill_marshal",
            executable=executable,
            name=executable,
            namespace=given["namespace"],
            parameters=[*files, {"use_sim_time": given["use_sim_time"].lower() == "true", **own}],
            ros_arguments=["--log-level", given["log_level"]],
            output="screen",
        )

    # An absolute path also keeps a folder named 123E5 from being read as a number.
    nodes, library = [], given["library"] and str(Path(given["library"]).expanduser().absolute())
    if role != "robot":
        nodes.append(node("governor", library=library, robot=robot, engine=given["engine"], selector=given["selector"]))
        nodes.append(node("version_server", library=library))
    if role != "governor":
        nodes.append(node("scheduler", library=library))
        if robot == "sim":
            nodes.append(node("sim_robot", loop="" if given["loop"] == "none" else given["loop"]))
        if profile:
            nodes.append(node("robot_bridge", profile=profile))
    return nodes


def generate_launch_description() -> LaunchDescription:
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=text, choices=choices)
        for name, default, text, choices in ARGUMENTS
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=start_nodes)])
