"""ECM files that hold a small ONNX graph."""

import json

import numpy as np
import onnx
import safetensors.numpy

HEADER = '<ir_version: 8, opset_import: ["" : 17]> policy (float[1,1] obs) => (float[1,1] action)'
ENDLESS = """<int64[4] shape = {1, 1, 4000, 4000}> {
    wide = Expand(obs, shape)
    pooled = MaxPool<kernel_shape = [2000, 2000]>(wide)
    action = ReduceMean<axes = [2, 3], keepdims = 0>(pooled)}"""
"""One node takes 10^13 steps, and onnxruntime looks at the time only between nodes."""


def graph_file(body, action_size=1, **notes):
    model = onnx.parser.parse_model(HEADER.replace("1] action", f"{action_size}] action") + body)
    for name, text in notes.items():
        setattr(model, name, text)
    wiring = {
        "observations": [{"name": "obs", "shape": [1, 1]}],
        "action": {"name": "action", "shape": [1, action_size]},
        "action_size": action_size,
    }
    header = {"format": 2, "task": "peg_in_hole", "features": ["d"], "output": "linear", "onnx": wiring}
    tensors = {"onnx": np.frombuffer(model.SerializeToString(), np.uint8)}
    return safetensors.numpy.save(tensors, {"skill_marshal": json.dumps(header)})


def recurrent_file(task, seed):
    """A policy on the hand's position whose every action depends on all that it has seen, in chunks of two."""
    rng, size = np.random.default_rng(seed), task.action_size
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        policy (float[1,3] obs, float[1,{2 * size}] h) => (float[1,2,{size}] action, float[1,{2 * size}] h_out)
        <int64[3] shape = {{1, 2, {size}}}> {{
            seen = MatMul(obs, W)
            summed = Add(seen, h)
            h_out = Sin(summed)
            action = Reshape(h_out, shape)}}"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(rng.normal(size=(3, 2 * size))), "W"))
    wiring = {
        "observations": [{"name": "obs", "shape": [1, 3]}],
        "action": {"name": "action", "shape": [1, 2, size]},
        "action_size": size,
        "chunk": 2,
        "states": [{"name": "h", "output": "h_out", "shape": [1, 2 * size]}],
    }
    header = {"format": 2, "task": task.name, "features": ["robot0_eef_pos"], "output": "linear", "onnx": wiring}
    tensors = {"onnx": np.frombuffer(model.SerializeToString(), np.uint8)}
    return safetensors.numpy.save(tensors, {"skill_marshal": json.dumps(header)})
