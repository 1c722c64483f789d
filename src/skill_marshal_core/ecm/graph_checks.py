"""Refuses an ONNX graph that opens other files, calls foreign code, draws random numbers or may never end."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from skill_marshal_core.errors import Code, MarshalError

MAX_NODES = 50_000
_RANDOM = {"Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"}
NOT_REPEATABLE = "draws random numbers, so an episode would not follow from its seed; export the deterministic policy"


def check_graph(onnx: Any, content: bytes, source: str) -> None:
    """Raises `MarshalError` unless `content` is an ONNX graph that is allowed to run.

    Args:
        onnx: The imported `onnx` module.
        source: What to call the file in an error.
    """
    try:
        model = onnx.ModelProto.FromString(content)
    except Exception:
        raise MarshalError(Code.BAD_FILE, f"{source} holds no ONNX graph, or a truncated one") from None
    nodes = 0
    for part in parts(model):
        fault = None
        if isinstance(part, onnx.TensorProto) and (part.external_data or part.data_location):
            fault = "keeps weights in external data, which is never opened here; 'skill-marshal import' takes them in"
        elif isinstance(part, onnx.FunctionProto):
            fault = f"defines the custom operator '{part.name}'; expand it with onnx.inliner"
        elif isinstance(part, onnx.NodeProto):
            nodes += 1
            fault = _fault_of(onnx, part) if nodes <= MAX_NODES else f"has more than the limit of {MAX_NODES:,} nodes"
        if fault:
            raise MarshalError(Code.BAD_FILE, f"{source} {fault}")


def _fault_of(onnx: Any, node: Any) -> str | None:
    operator = str(node.op_type)
    if node.domain not in ("", "ai.onnx") or not onnx.defs.has(operator):
        return f"uses the custom operator '{node.domain}::{operator}'; only ONNX's standard ones are run"
    if operator == "Loop":
        return "uses the operator 'Loop', which may never end; unroll it"
    return f"uses the operator '{operator}', which {NOT_REPEATABLE}" if operator in _RANDOM else None


def parts(message: Any) -> Iterator[Any]:
    """Every message inside a protobuf message, so that nothing hides in a subgraph or an attribute."""
    for field, value in message.ListFields():
        if field.message_type is not None:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield child
                yield from parts(child)
