"""`skill-marshal import` and `exporter`, which bring in a policy that was trained elsewhere."""

from __future__ import annotations

import importlib.util
import math
import re
import shutil
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from skill_marshal_core.api.lookup import find_task
from skill_marshal_core.cli.options import JsonOption, LibraryOption
from skill_marshal_core.cli.output import emit
from skill_marshal_core.ecm.contract import Activation, Output
from skill_marshal_core.ecm.format import files_folder
from skill_marshal_core.ecm.wiring import MAX_STEPS, Fill
from skill_marshal_core.errors import BadArgumentError, Code, MarshalError, unknown
from skill_marshal_core.policies.importers.inputs import mapped_inputs
from skill_marshal_core.policies.importers.kinds import import_policy
from skill_marshal_core.policies.importers.source import HistoryOrder, Imported, Options, Request
from skill_marshal_core.policies.importers.zoo import find_model
from skill_marshal_core.report.output import save
from skill_marshal_core.sim.action_range import action_range
from skill_marshal_core.tasks.spec import Task

_SCRIPT = Path("save_ecm.py")


def import_(
    file: Annotated[
        str, typer.Argument(help="ONNX, a Stable-Baselines3 zip or zoo run, a PyTorch or LeRobot checkpoint, or ws://.")
    ],
    task: Annotated[str, typer.Option(help="The task it was trained on: a name or a YAML file.")],
    features: Annotated[
        str,
        typer.Option(
            default_factory=str,
            show_default=False,
            metavar="A,B,C",
            help="What it reads, in order; 'all' for all, sorted. By default, what --input names.",
        ),
    ],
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
    chunk: Annotated[int | None, typer.Option(min=1, max=MAX_STEPS, help="Actions used from each run.")] = None,
    state: Annotated[list[str] | None, typer.Option(metavar="IN=OUT", help="ONNX: a recurrent state.")] = None,
    action_output: Annotated[str | None, typer.Option(metavar="NAME", help="ONNX: the output with the action.")] = None,
    library: LibraryOption = None,
    as_json: JsonOption = False,
    history_order: Annotated[HistoryOrder | None, typer.Option(help="Step by step, or feature by feature.")] = None,
    inputs: Annotated[
        list[str] | None, typer.Option("--input", metavar="NAME=A,B", help="The features of a named input.")
    ] = None,
    ignore: Annotated[str, typer.Option(metavar="A,B", help="Tensors or wrappers that do not affect actions.")] = "",
    image_flip: Annotated[
        bool, typer.Option("--image-flip", help="It takes images upside down, as robosuite gives them by default.")
    ] = False,
    image_mean: Annotated[str, typer.Option(metavar="R,G,B", help="ONNX: taken from images of 0 to 1.")] = "",
    image_std: Annotated[str, typer.Option(metavar="R,G,B", help="ONNX: what images are then divided by.")] = "",
    preview: Annotated[Path | None, typer.Option(metavar="OUT.png", help="Draw the images that it will see.")] = None,
    prompt: Annotated[str | None, typer.Option(metavar="TEXT", help="The instruction, if it reads one.")] = None,
    delay: Annotated[
        int | None, typer.Option(min=0, max=MAX_STEPS, metavar="STEPS", help="Ask for each chunk this much earlier.")
    ] = None,
) -> None:
    """Convert a policy that was trained elsewhere into a skill file (an ECM).

    It first checks that the ECM gives the same actions.
    """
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
        image_flip=image_flip,
        image_mean=_colours("--image-mean", image_mean),
        image_std=_colours("--image-std", image_std),
        prompt=prompt,
        delay=delay,
    )
    home, source = find_task(task, library), str(file)
    if home.cameras and importlib.util.find_spec("robosuite"):
        from skill_marshal_core.sim.stock.survey import check_cameras

        check_cameras(home)
    names = _feature_names(features, options, home)
    request = Request(
        Path(source),
        b"",
        {name: home.features[name] for name in names if name not in home.images},
        home.action_size,
        options,
        None if home.controller.unit_actions else action_range(home),
        {name: home.images[name] for name in names if name in home.images},
        tuple(names),
        source,
    )
    pictorial = {"image-flip": image_flip, "image-mean": image_mean, "image-std": image_std, "preview": preview}
    for flag, given in pictorial.items():
        if given and not request.images:
            raise BadArgumentError(f"--{flag} does not apply, as none of its features is an image")
    if preview and preview.resolve() == out.resolve():
        raise BadArgumentError(f"--preview and -o both name {out}")
    imported = import_policy(request, {"task": home.name, "label": label, **home.control_terms})
    home.check_fits(imported.ecm, source)
    for flag, path in {"-o": out, "--preview": preview}.items():
        if path and path.is_file() and _is_the_policy(path, request, imported):
            raise BadArgumentError(f"{flag} {path} would overwrite the policy itself")
    if preview:
        from skill_marshal_core.cli.preview import preview as draw

        save(preview, draw(home, imported.ecm.contract))
    _copy_files(imported, out)
    save(out, imported.ecm.content)
    _report(imported, home, out, preview, as_json)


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


def _feature_names(text: str, options: Options, task: Task) -> list[str]:
    offered = [*task.features, *task.images]
    names = sorted(offered) if text == "all" else re.findall(r"[^,\s]+", text)
    names = names or list(dict.fromkeys(name for listed in mapped_inputs(options).values() for name in listed))
    if not names:
        raise BadArgumentError(f"say what it reads, with --features or --input; the task has {', '.join(offered)}")
    for name in names:
        if name not in offered:
            raise MarshalError(Code.CONTRACT_MISMATCH, _unknown_feature(name, task))
        if names.count(name) > 1:
            raise BadArgumentError(f"--features lists '{name}' twice")
    return names


def _unknown_feature(name: str, task: Task) -> str:
    if not task.robots:
        return unknown("feature", name, [*task.features, *task.images])
    if name.endswith("_depth") or "_segmentation" in name:
        return f"'{name}' cannot be supplied: a camera gives colour images only, as the feature <camera>_image"
    if name.endswith("_image"):
        remedy = f"cameras: {{{name.removesuffix('_image')}: [HEIGHT, WIDTH]}}"
        return f"{unknown('image', name, task.images)}; a task's file lists them, as in '{remedy}'"
    return unknown("feature", name, [*task.features, *task.images])


def _colours(flag: str, text: str) -> tuple[float, ...]:
    """A value for each of red, green and blue, from one number or three, such as 0.5 or 1/255. No text gives none."""
    try:
        parts = (each.partition("/") for each in re.findall(r"[^,\s\[\]()]+", text))
        values = tuple(float(above) / float(below if line else 1) for above, line, below in parts)
    except (ValueError, ZeroDivisionError):
        values = ()
    if text and (len(values) not in (1, 3) or not all(map(math.isfinite, values))):
        raise BadArgumentError(f"{flag} takes one number, or three for red, green and blue, not '{text}'")
    if flag == "--image-std" and any(value <= 0 for value in values):
        raise BadArgumentError(f"{flag} must be above zero, not '{text}'")
    return values * 3 if len(values) == 1 else values


def _is_the_policy(path: Path, request: Request, imported: Imported) -> bool:
    own = imported.files.values() or [find_model(request.path).expanduser()]
    return any(each.exists() and path.samefile(each) for each in own)


def _copy_files(imported: Imported, out: Path) -> None:
    for name, pinned in (imported.ecm.contract.files or {}).items():
        target = files_folder(out) / pinned.sha256
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(imported.files[name], partial := target.with_suffix(".partial"))
            partial.replace(target)
        except OSError as error:
            raise MarshalError(Code.UNREADABLE_FILE, f"cannot write {target}: {error.strerror}") from error


def _report(imported: Imported, task: Task, out: Path, preview: Path | None, as_json: bool) -> None:
    ecm, contract, notes = imported.ecm, imported.ecm.contract, list(imported.notes)
    if contract.image_flip:
        notes.append("it gets its images upside down, as --image-flip says")
    elif contract.images and task.cameras:
        notes.append(
            "it gets its images upright; if it was trained on robosuite's own, which are upside down by default, "
            "pass --image-flip"
        )
    elif contract.images:
        notes.append("it gets its images the way up that the environment gives them; see --image-flip")
    if contract.delay:
        notes.append(f"it asks for each chunk {contract.delay} steps early, and skips as many of its actions")
    data = {
        "path": str(out),
        "id": ecm.id,
        "format": contract.format,
        "task": contract.task,
        "features": contract.features,
        "samples": imported.samples,
        "difference": imported.difference,
        "notes": notes,
    }
    lines = [f"wrote {out}, ECM {ecm.id[:12]} in format {contract.format}, from {imported.kind}"]
    if contract.files:
        lines.append(f"its weights are in {files_folder(out)}; keep that folder beside it")
    if imported.difference is not None:
        within = f"within {imported.difference:.1e} of the source's"
        lines.append(f"on {imported.samples} sample inputs, its actions are {within}")
    if preview:
        data["preview"] = str(preview)
        lines.append(f"wrote {preview}, which shows what it will see: {', '.join(contract.image_features)}")
    emit(as_json, data, [*lines, *(f"note: {note}" for note in notes)])
