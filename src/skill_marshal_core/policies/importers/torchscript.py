"""Recognises a TorchScript file, and says how to convert it. Its weights mean nothing without running its code."""

from __future__ import annotations

import json
import shlex
import zipfile

from skill_marshal_core.policies.importers.source import Request


def refuse_torchscript(archive: zipfile.ZipFile, request: Request) -> None:
    """If `archive` is TorchScript, raises a `MarshalError` that ends with the command that turns it into ONNX."""
    if not any(name.endswith("/constants.pkl") for name in archive.namelist()):
        return
    path = request.path.expanduser()
    beside, target = path.with_suffix(".onnx"), path.with_suffix(".converted.onnx")
    source_text, target_text = (json.dumps(str(each), ensure_ascii=False) for each in (path, target))
    lines = (
        "import torch",
        f'policy = torch.jit.load({source_text}, map_location="cpu").eval()',
        f"x = torch.ones(1, {request.stacked_width})",
        # An export would freeze a state that the module keeps in its own buffers.
        'assert torch.equal(policy(x).clone(), policy(x)), "it has memory or noise; export it where it was trained"',
        f'torch.onnx.export(policy, (x,), {target_text}, input_names=["obs"], output_names=["actions"], dynamo=False)',
    )
    other = f"import {beside}, which lies beside it, if that is the same policy. Or, " if beside.is_file() else ""
    raise request.refusal(
        f"it is a TorchScript program, which is never run; {other}if you trust it, convert it with this command and "
        f"import {target}: python -c {shlex.quote('; '.join(lines))}"
    )
