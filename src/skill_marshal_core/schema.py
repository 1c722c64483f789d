"""Typed documents: YAML in, validated models out, with errors that a person can act on."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, TypeVar

import pydantic

from skill_marshal_core.errors import BadArgumentError, Code, MarshalError, unknown
from skill_marshal_core.files import read_file, shipped, too_large

if TYPE_CHECKING:
    from skill_marshal_core.strict_yaml import StrictLoader


def check_name(name: str) -> str:
    """Returns `name` if it is a valid name, as for a skill or a task, and raises `BadArgumentError` otherwise."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_./-]{0,199}", name):
        raise BadArgumentError(f"'{name}' is no name; use up to 200 of A-Z a-z 0-9 _ . - /, with none of . - / first")
    return name


Name = Annotated[str, pydantic.AfterValidator(check_name)]
Model = TypeVar("Model", bound=pydantic.BaseModel)


class Document(pydantic.BaseModel):
    """An immutable model that refuses unknown keys and is identified by its content."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_misread_values(cls, data: Any) -> Any:
        if isinstance(data, Mapping):
            for key, value in data.items():
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", key, cls.model_fields))
                if isinstance(value, bool) and cls.model_fields[key].annotation in (int, float):
                    raise ValueError(f"{key} must be a number, not {value}")
        return data

    def to_bytes(self) -> bytes:
        """The stored form: JSON, with every default spelled out."""
        return self.model_dump_json().encode()

    @property
    def id(self) -> str:
        """The SHA-256 of the stored form."""
        return digest(self.to_bytes())


class ExtendedDocument(Document):
    """A document with keys that were added to its format later.

    Its `optional_keys` are stored only when used, so that a document from before they existed keeps its id.
    """

    optional_keys: ClassVar[tuple[str, ...]]

    @pydantic.model_serializer(mode="wrap")
    def _leave_out_unused(self, dump: pydantic.SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in dump(self).items() if value or key not in self.optional_keys}


def digest(content: bytes) -> str:
    """The SHA-256 of `content` in hex, which serves as its id."""
    return hashlib.sha256(content).hexdigest()


def digest_of(value: object) -> str:
    """The id of plain data, whatever the order of its keys."""
    return digest(json.dumps(value, sort_keys=True).encode())


def validate(model: type[Model], data: object, source: str, code: Code = Code.BAD_CONFIG) -> Model:
    """Builds `model` from `data`, or raises an error that names `source` and each faulty key."""
    try:
        return model.model_validate(data)
    except pydantic.ValidationError as error:
        found = error.errors()
        # pydantic leaves a faulty item out of its list, and then finds the list too short.
        holders = {fault["loc"][:depth] for fault in found for depth in range(len(fault["loc"]))}
        faults = [fault for fault in found if fault["type"] != "too_short" or fault["loc"] not in holders]
        raise MarshalError(code, f"{source}: {'; '.join(map(_describe, faults))}") from None


def _describe(fault: Mapping[str, Any]) -> str:
    where = ".".join(str(part) for part in fault["loc"])
    if fault["type"] == "missing":
        return f"'{where}' is missing"
    if fault["type"] == "value_error":
        what = str(fault["ctx"]["error"])
    elif fault["type"] == "tuple_type":
        what = f"input should be a list, as in [a, b], got {fault['input']!r:.60}"
    else:
        what = f"{fault['msg'][0].lower()}{fault['msg'][1:]}, got {fault['input']!r:.60}"
    return f"{where}: {what}" if where else what


def parse_yaml(content: bytes | str, source: str, loader: type[StrictLoader] | None = None) -> dict[str, Any]:
    """The mapping that a YAML document holds. `loader` is by default `StrictLoader`."""
    import yaml

    from skill_marshal_core.strict_yaml import MAX_YAML_BYTES, LimitError, StrictLoader

    if len(content) > MAX_YAML_BYTES:
        raise too_large(source, MAX_YAML_BYTES)
    try:
        data = yaml.load(content, loader or StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = error.problem if isinstance(error, LimitError) else f"not valid YAML: {error.problem}"
        raise MarshalError(Code.BAD_CONFIG, f"{source}{line}: {cause}") from None
    except (yaml.YAMLError, OverflowError, ValueError) as error:
        cause = str(error).splitlines()[0]
        raise MarshalError(Code.BAD_CONFIG, f"{source}: not valid YAML in UTF-8 or UTF-16: {cause}") from None
    if not isinstance(data, dict):
        raise MarshalError(Code.BAD_CONFIG, f"{source}: expected YAML lines of the form 'key: value'")
    return data


def read_yaml(path: str | Path, loader: type[StrictLoader] | None = None) -> dict[str, Any]:
    """The mapping in a YAML file."""
    from skill_marshal_core.strict_yaml import MAX_YAML_BYTES

    return parse_yaml(read_file(path, MAX_YAML_BYTES), str(path), loader)


def is_yaml_path(name: str) -> bool:
    """Whether `name` is a file's path and not the name of a shipped or deployed document. JSON is YAML too."""
    return name.lower().endswith((".yaml", ".yml", ".json"))


def shipped_names(kind: str) -> list[str]:
    """The names of the shipped `tasks` or `compositions`."""
    return sorted(path.stem for path in shipped("config", kind).glob("*.yaml"))
