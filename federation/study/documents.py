"""YAML that people edit: read without YAML 1.1's surprises, and refused in their own terms."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any, TypeVar, get_args

import yaml
from pydantic import BaseModel, ValidationError

from federation.errors import InputError
from federation.study.limits import MAX_YAML_BYTES
from federation.study.problems import Problems, suggestion

M = TypeVar("M", bound=BaseModel)

FORMAT = 1


class _Loader(yaml.CSafeLoader):
    """Keeps `no`, `010`, `1:30` and `2020-01-01` as the text they are, and refuses a repeated key."""

    yaml_implicit_resolvers = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                continue
            if key.value in seen:
                raise InputError(f"line {key.start_mark.line + 1}: `{key.value}` is given twice; keep one.")
            seen.add(key.value)
            if not key.tag.endswith(":merge"):
                # As numbers and booleans, the keys 1, 1.0 and true would overwrite each other.
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def read_document(path: Path, model: type[M]) -> M:
    """Raises with every problem of the file at once."""
    try:
        if path.stat().st_size > MAX_YAML_BYTES:
            raise InputError(f"which is over the limit of {MAX_YAML_BYTES // 2**20} MB, cannot be read.")
        content = yaml.load(path.read_bytes(), _Loader)
    except InputError as error:
        raise InputError(f"{path.name}, {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            f"{path.name}{line}: {error.problem}. In YAML, indent with plain spaces and never tabs, and "
            "quote text that holds `:` or `#` or starts with a symbol."
        ) from None
    except (yaml.YAMLError, ValueError):
        raise InputError(f"{path.name} is not YAML in UTF-8; save it as such.") from None
    if not isinstance(content, dict):
        raise InputError(f"{path.name} must hold `key: value` lines; `fedsurv init` drafts such a file.")
    if isinstance(content.get("format"), int) and content["format"] > FORMAT:
        raise InputError(f"{path.name} has format {content['format']}, not {FORMAT}; upgrade fedsurv.")
    # A key whose lines are all commented out means the same as no key.
    content = {
        key: value for key, value in content.items() if value is not None or key not in model.model_fields
    }
    problems = Problems(path.name)
    try:
        return model.model_validate(content)
    except ValidationError as error:
        for message in explain(error, model):
            problems.add(message)
    raise problems.error()


def explain(error: ValidationError, model: type[BaseModel]) -> list[str]:
    """A sentence for each thing that `model` refused, with the nearest key for a misspelt one."""
    messages = []
    for item in error.errors():
        path = ".".join(str(part) for part in item["loc"] if not isinstance(part, int))
        if item["type"] == "extra_forbidden":
            keys = _keys_at(model, item["loc"][:-1])
            remedy = suggestion(str(item["loc"][-1]), keys) or f" Choose from {', '.join(keys)}."
            messages.append(f"`{path}` is not a known key.{remedy}")
        elif item["type"] == "missing":
            messages.append(f"`{path}` is missing; add it.")
        elif item["type"] == "too_long":
            messages.append(f"`{path}` has more entries than its limit of {item['ctx']['max_length']:,}.")
        elif item["type"] == "too_short":
            # Pydantic also says this of a list whose every entry it has already refused.
            if not item["input"]:
                messages.append(f"`{path}` is empty; fill it in.")
        else:
            reason = item["msg"].removeprefix("Value error, ").replace("tuple", "list")
            messages.append(f"`{path}`: {reason}." if path else f"{reason}.")
    return messages


def _keys_at(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    for part in location:
        if isinstance(part, str) and part in model.model_fields:
            model = _model_in(model.model_fields[part].annotation) or model
    return list(model.model_fields)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
