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


def graph_file(body, **notes):
    model = onnx.parser.parse_model(HEADER + body)
    for name, text in notes.items():
        setattr(model, name, text)
    wiring = {
        "observations": [{"name": "obs", "shape": [1, 1]}],
        "action": {"name": "action", "shape": [1, 1]},
        "action_size": 1,
    }
    header = {"format": 2, "task": "peg_in_hole", "features": ["d"], "output": "linear", "onnx": wiring}
    tensors = {"onnx": np.frombuffer(model.SerializeToString(), np.uint8)}
    return safetensors.numpy.save(tensors, {"skill_marshal": json.dumps(header)})
