"""`skill-marshal import` and `exporter`, which bring in a policy that was trained elsewhere."""

from __future__ import annotations

import re
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from skill_marshal_core.api.lookup import find_task
from skill_marshal_core.cli.options import JsonOption, LibraryOption
from skill_marshal_core.cli.output import emit
from skill_marshal_core.ecm.contract import Activation, Output
from skill_marshal_core.ecm.save_ecm import NO_CAMERAS
from skill_marshal_core.ecm.wiring import MAX_STEPS, Fill
from skill_marshal_core.errors import BadArgumentError, Code, MarshalError, unknown
from skill_marshal_core.files import read_file
from skill_marshal_core.policies.importers.convert import SAMPLES, convert
from skill_marshal_core.policies.importers.source import HistoryOrder, Options, Request
from skill_marshal_core.policies.importers.weights import MAX_SOURCE_BYTES
from skill_marshal_core.policies.importers.zoo import find_model
from skill_marshal_core.report.output import save
from skill_marshal_core.sim.action_range import action_range
from skill_marshal_core.tasks.spec import Task

_SCRIPT = Path("save_ecm.py")


def import_(
    file: Annotated[Path, typer.Argument(help="A Stable-Baselines3 zip or zoo run, ONNX, or a PyTorch checkpoint.")],
    task: Annotated[str, typer.Option(help="The task it was trained on: a name or a YAML file.")],
    features: Annotated[str, typer.Option(metavar="A,B,C", help="What it reads, in order; 'all' for all, sorted.")],
    out: Annotated[Path, typer.Option("-o", "--out", "--output", metavar="FILE", help="The ECM file to write.")],
    label: Annotated[str | None, typer.Option(help="A name for people.")] = None,
    normalise: Annotated[Path | None, typer.Option(metavar="FILE", help="Statistics: .npz or VecNormalize.")] = None,
    no_normalise: Annotated[bool, typer.Option("--no-normalise", help="Observations were not normalised.")] = False,
    rescale_actions: Annotated[
        bool, typer.Option("--rescale-actions", help="Stretch its action space onto the task's.")
    ] = False,
    key: Annotated[str | None, typer.Option(metavar="A,B", help="State dict: the parts to use, in order.")] = None,
    activation: Annotated[Activation | None, typer.Option(help="State dict: what is between layers.")] = None,
    output_activation: Annotated[Output | None, typer.Option(help="State dict, ONNX: what ends the network.")] = None,
    history: Annotated[int | None, typer.Option(min=1, max=MAX_STEPS, help="Observations seen at once.")] = None,
    history_fill: Annotated[Fill | None, typer.Option(help="What comes before the first observation.")] = None,
    chunk: Annotated[int | None, typer.Option(min=1, max=MAX_STEPS, help="ONNX: actions used from each run.")] = None,
    state: Annotated[list[str] | None, typer.Option(metavar="IN=OUT", help="ONNX: a recurrent state.")] = None,
    action_output: Annotated[str | None, typer.Option(metavar="NAME", help="ONNX: the output with the action.")] = None,
    library: LibraryOption = None,
    as_json: JsonOption = False,
    history_order: Annotated[HistoryOrder | None, typer.Option(help="Step by step, or feature by feature.")] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar="NAME=A,B", help="The features of an ONNX input or Dict key.")
    ] = None,
    ignore: Annotated[str, typer.Option(metavar="A,B", help="Tensors or wrappers that do not affect actions.")] = "",
) -> None:
    """Convert a policy that was trained elsewhere into a skill file (an ECM).

    It first checks that the ECM gives the same actions.
    """
    file = find_model(file)
    home, content = find_task(task, library), read_file(file, MAX_SOURCE_BYTES)
    if out.exists() and out.samefile(file.expanduser()):
        raise BadArgumentError(f"-o {out} would overwrite the policy itself")
    options = Options(
        normalise=normalise,
        no_normalise=no_normalise,
        rescale_actions=rescale_actions,
        key=key,
        activation=activation,
        output_activation=output_activation,
        history=history,
        history_fill=history_fill,
        chunk=chunk,
        state=tuple(state or ()),
        action_output=action_output,
        history_order=history_order,
        input=tuple(inputs or ()),
        ignore=tuple(re.findall(r"[^,\s]+", ignore)),
    )
    wider = None if home.controller.unit_actions else action_range(home)
    request = Request(file, content, _feature_sizes(features, home), home.action_size, options, wider)
    ecm, kind, difference, notes = convert(request, {"task": home.name, "label": label, **home.control_terms})
    home.check_fits(ecm, str(file))
    save(out, ecm.content)

    data = {
        "path": str(out),
        "id": ecm.id,
        "format": ecm.contract.format,
        "task": home.name,
        "features": ecm.contract.features,
        "samples": SAMPLES,
        "difference": difference,
        "notes": notes,
    }
    lines = [
        f"wrote {out}, ECM {ecm.id[:12]} in format {ecm.contract.format}, from {kind}",
        f"on {SAMPLES} sample inputs, its actions are within {difference:.1e} of the source's",
        *(f"note: {note}" for note in notes),
    ]
    emit(as_json, data, lines)


def exporter(
    out: Annotated[Path, typer.Option("-o", "--out", "--output", metavar="FILE", help="Where to write it.")] = _SCRIPT,
    as_json: JsonOption = False,
) -> None:
    """Write save_ecm.py, for a model trained under VecNormalize.

    Copy it to where you train. It saves the model and its statistics as one ECM.
    """
    content = resources.files("skill_marshal_core.ecm").joinpath(_SCRIPT.name).read_bytes()
    if out.is_file() and out.read_bytes() != content:
        raise MarshalError(Code.ALREADY_EXISTS, f"{out} exists and differs; remove it, or name another file with -o")
    save(out, content)
    emit(as_json, {"path": str(out)}, [f"wrote {out}"])


def _feature_sizes(text: str, task: Task) -> dict[str, int]:
    names = sorted(task.features) if text == "all" else re.findall(r"[^,\s]+", text)
    for name in names or [text]:
        if name not in task.features:
            camera = name.endswith(("_image", "_depth")) or "_segmentation" in name
            cause = f"'{name}' comes from a camera: {NO_CAMERAS}" if camera else unknown("feature", name, task.features)
            raise MarshalError(Code.CONTRACT_MISMATCH, cause)
        if names.count(name) > 1:
            raise BadArgumentError(f"--features lists '{name}' twice")
    return {name: task.features[name] for name in names}
