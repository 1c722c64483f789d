"""Small ECMs that read a task's cameras. They need neither torch nor a renderer."""

import numpy as np
import onnx

from skill_marshal_core.ecm.save_ecm import encode
from skill_marshal_core.policies.policy import Policy
from skill_marshal_core.policies.surroundings import Surroundings
from skill_marshal_core.tasks.spec import load_task

WRIST = "robot0_eye_in_hand"


def camera_task(base="pick", size=(84, 84), cameras=(WRIST,), **changes):
    """A shipped task with cameras."""
    return load_task({"base": base, "cameras": {name: list(size) for name in cameras}, **changes})


def camera_file(task, seed=0, chunk=1, frames=1, flip=False, state=("robot0_eef_pos",), padding=0, **terms):
    """The bytes of an ECM whose every action depends on each pixel of every camera, and on the `state` features.

    `padding` adds about that many bytes of weights that change no action, and `terms` go into the contract.
    """
    rng, size = np.random.default_rng(seed), task.action_size
    shapes = {name: [1, frames, *camera.shape] for name, camera in task.images.items()}
    shapes |= {"state": [1, sum(task.features[name] for name in state)]} if state else {}
    node, constant, value = onnx.helper.make_node, onnx.numpy_helper.from_array, onnx.helper.make_tensor_value_info
    nodes, weights, terms_of_sum = [], [constant(np.array([1, chunk, size]), "shape")], []
    for number, (name, shape) in enumerate(shapes.items()):
        count = int(np.prod(shape))
        weights.append(constant(np.float32(rng.normal(size=(count, chunk * size)) / count**0.5), f"w{number}"))
        nodes += [node("Flatten", [name], [f"x{number}"]), node("MatMul", [f"x{number}", f"w{number}"], [f"y{number}"])]
        terms_of_sum.append(f"y{number}")
    if padding:
        weights.append(constant(-rng.random(padding // 4, np.float32), "padding"))
        nodes += [node("ReduceMax", ["padding"], ["most"]), node("Relu", ["most"], ["nothing"])]
        terms_of_sum.append("nothing")
    nodes += [
        node("Sum", terms_of_sum, ["sum"]),
        node("Sin", ["sum"], ["flat"]),
        node("Reshape", ["flat", "shape"], ["action"]),
    ]
    inputs = [value(name, onnx.TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    outputs = [value("action", onnx.TensorProto.FLOAT, [1, chunk, size])]
    graph = onnx.helper.make_graph(nodes, "policy", inputs, outputs, weights)
    model = onnx.helper.make_model(graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)])
    wiring = {
        "observations": [{"name": "state", "shape": shapes["state"]}] if state else [],
        "images": [
            {"name": name, "feature": name, "shape": shapes[name], "pixels": camera.size, "axes": "thwc"}
            for name, camera in task.images.items()
        ],
        "action": {"name": "action", "shape": [1, chunk, size]},
        "action_size": size,
        "chunk": chunk,
    }
    header = {
        "format": 4,
        "task": task.name,
        "features": [*task.images, *state],
        "output": "linear",
        "images": {name: camera.model_dump(mode="json") for name, camera in task.images.items()},
        "image_flip": flip or None,
        "onnx": wiring,
        **terms,
    }
    return encode(header, {"onnx": np.frombuffer(model.SerializeToString(), np.uint8)})


def our_actions(ecm, seeds, states, images):
    """The actions (episodes, steps, actions) for the states and one camera's images of episodes, run as one batch."""
    around = Surroundings(seeds, np.zeros(len(seeds), int), lambda _, rows: images[rows, around.steps[rows]])
    acting = Policy(ecm, np.arange(ecm.input_size)).start(around)
    actions = np.zeros((states.shape[1], len(seeds), ecm.action_size))
    for step, given in enumerate(actions):
        around.steps[:] = step
        acting.act(states[:, step], np.ones(len(seeds), bool), given)
    return actions.swapaxes(0, 1)
