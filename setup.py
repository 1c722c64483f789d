"""`pip install .` gives the core and the CLI, with no ROS. colcon builds from CMakeLists.txt instead."""

from setuptools import find_packages, setup

SHIPPED = "skill_marshal_core._shipped"
ONNX = ["onnx>=1.16", "onnxruntime>=1.18"]
# A crafted file can make an older weights-only reader run code: CVE-2025-32434 and CVE-2026-24747.
TORCH = "torch>=2.10"

setup(
    name="skill-marshal",
    version="0.1.0",
    description="Probes a retrained robot skill in paired simulation, and only then swaps it in.",
    license="Apache-2.0",
    # robosuite needs NumPy 1, which ends at Python 3.12. Python 3.10 is for a robot, and gets no simulator.
    python_requires=">=3.10,<3.13",
    packages=[*find_packages("src", include=["skill_marshal_core*"]), f"{SHIPPED}.config", f"{SHIPPED}.skills"],
    package_dir={"": "src", f"{SHIPPED}.config": "config", f"{SHIPPED}.skills": "skills"},
    package_data={"": ["py.typed", "*.sql", "templates/*", "*.yaml", "*/*.yaml", "*/*.safetensors"]},
    entry_points={"console_scripts": ["skill-marshal = skill_marshal_core.cli.app:main"]},
    install_requires=[
        "jinja2>=3.1",
        "matplotlib>=3.8",
        "numba>=0.60",
        "numpy>=1.24",
        "pillow>=10.1",
        "pydantic>=2.10",
        "pyyaml>=6",
        "rich>=13",
        "safetensors>=0.4",
        "scipy>=1.11",
        "typer>=0.19",
        # The simulator needs Python 3.11. Its pins go together: see docs/engines.md.
        "mujoco==4.2.0; python_version >= '3.11'",
        "robosuite==1.5.2; python_version >= '3.11'",
        # Later ones need NumPy 2, and pip would download each of them to find that out.
        "opencv-python<4.12; python_version >= '3.11'",
    ],
    extras_require={
        "cluster": ["ray>=2.40"],
        "gpu": ["mujoco-warp==4.2.0", "warp-lang==1.20.1", TORCH],
        "gymnasium": ["gymnasium>=1.0"],
        "import": [*ONNX, "stable-baselines3>=2.3", TORCH],
        "onnx": ONNX,
        "record": ["mcap-ros2-support>=0.5.5"],
        "server": ["msgpack>=1.0", "websockets>=15"],
        "train": ["pytorch-optimizer>=3.6", TORCH],
    },
)
