"""Lay settings files and `key=value` assignments over a preset, and check the result."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any, TypeVar, cast, get_args, get_origin

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from os2e.errors import UserError, suggest
from os2e.records import Record
from os2e.settings.detection import DetectionSettings
from os2e.settings.schema import Settings

Tree = dict[str, Any]
AnySettings = Settings | DetectionSettings
Schema = type[Settings] | type[DetectionSettings]
S = TypeVar("S", bound=AnySettings)


def schema_of(tree: Tree) -> Schema:
    """The kind of run that a preset, or a run's stored settings, is for."""
    return DetectionSettings if tree.get("pipeline") == "detect" else Settings


def parse(text: str, origin: str) -> Tree:
    """Settings from YAML or JSON. `origin` names the text in an error."""
    tree = _yaml(text, origin) or {}
    if not isinstance(tree, dict):
        raise UserError(f'{origin}: expected lines of "key: value"')
    return tree


def assigned(assignments: Sequence[str]) -> Tree:
    """`a.b=1` becomes `{"a": {"b": "1"}}`."""
    values = []
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise UserError(f'--set {assignment}: expected key=value, such as "training.epochs=8"')
        values.append(
            (key, _yaml(text, f"--set {key}") if text.startswith(("[", "{")) else _nulled(text))
        )
    return _nested(values)


def nested(settings: Mapping[str, Any]) -> Tree:
    """Settings from Python, where `{"a.b": 1}` stands for `{"a": {"b": 1}}`, and paths for text."""
    return _nested(json.loads(json.dumps(dict(settings), default=str)).items())


def swept(assignments: Sequence[str]) -> list[list[str]]:
    """Every combination of assignments, where a list stands for one value after another."""
    return [list(each) for each in product(*map(_alternatives, assignments))]


def resolve(schema: type[S], *layers: Tree) -> S:
    """Later layers win. `streams` is a list of all streams, or changes to some by their names."""
    tree: Tree = {}
    for layer in layers:
        streams = _streams(tree.get("streams", []), layer.get("streams", {}))
        tree = {**_merged(tree, layer), "streams": streams}
    try:
        return cast(S, schema.model_validate(tree))
    except ValidationError as error:
        # A misspelt key also leaves the right one missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        raise UserError(_explained(first, schema, tree)) from error


def flattened(tree: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value under the key that `--set` takes."""
    if prefix == "streams." and isinstance(tree, list):
        tree = {each["name"]: {k: v for k, v in each.items() if k != "name"} for each in tree}
    if isinstance(tree, dict) and prefix != "descriptions.":
        for name, value in tree.items():
            yield from flattened(value, f"{prefix}{name}.")
    else:
        yield prefix.removesuffix("."), tree


def _nested(values: Iterable[tuple[str, Any]]) -> Tree:
    tree: Tree = {}
    for key, value in values:
        # A class's name may hold dots.
        for name in reversed(key.strip().split(".", 1 if key.startswith("descriptions.") else -1)):
            value = {name: value}
        if isinstance(tree.get("streams"), list) and isinstance(value.get("streams"), dict):
            value = {"streams": _streams(tree["streams"], value["streams"])}
        tree = _merged(tree, value)
    return tree


def _alternatives(assignment: str) -> list[str]:
    key, _, text = assignment.partition("=")
    values = _yaml(text, f"--set {key}") if text.startswith("[") else None
    if not values or (
        key.strip().rpartition(".")[2] in _list_fields(Settings) | _list_fields(DetectionSettings)
        and not all(isinstance(value, list) for value in values)
    ):
        return [assignment]
    return [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for value in values]


def _list_fields(section: type[Record]) -> set[str]:
    def takes_list(annotation: Any) -> bool:
        return get_origin(annotation) is tuple or any(map(takes_list, get_args(annotation)))

    found = set()
    for name, field in section.model_fields.items():
        found |= {name} if takes_list(field.annotation) else set()
        found |= _list_fields(inner) if (inner := _section(field.annotation)) else set()
    return found


def _yaml(text: str, origin: str) -> Any:
    # Scalars stay text until the schema types them, so that a class "007" or "no" survives.
    try:
        return _nulled(yaml.load(text, yaml.BaseLoader))
    except yaml.YAMLError as error:
        raise UserError(f"{origin}: not valid YAML ({' '.join(str(error).split())})") from error


def _nulled(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _nulled(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_nulled(inner) for inner in value]
    return None if value in ("null", "~", "") else value


def _merged(below: Any, above: Any) -> Any:
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    if "kind" in below and above.get("kind", below["kind"]) != below["kind"]:
        return above  # nothing of one kind of source applies to another
    return {**below, **{key: _merged(below.get(key), value) for key, value in above.items()}}


def _streams(below: list[Tree], above: Any) -> list[Tree]:
    known: dict[Any, Tree] = {stream.get("name"): stream for stream in below}
    if isinstance(above, list) and all(isinstance(stream, dict) for stream in above):
        return [_merged(known.get(str(stream.get("name"))), stream) for stream in above]
    if not isinstance(above, dict) or not all(isinstance(each, dict) for each in above.values()):
        raise UserError("streams: expected a list of streams, each with a name")
    for name in above.keys() - known.keys():
        raise UserError(f'there is no stream "{name}"; {suggest(name, known)}')
    return [_merged(stream, above.get(name, {})) for name, stream in known.items()]


def _explained(error: ErrorDetails, schema: type[Record], tree: Tree) -> str:
    section = schema
    path: list[str] = []
    for step in error["loc"]:
        if path == ["streams"] and isinstance(step, int):
            path.append(str(tree["streams"][step].get("name", step)))
        elif isinstance(step, str) and step in section.model_fields:
            path.append(step)
            section = _section(section.model_fields[step].annotation) or section
        elif error["type"] == "extra_forbidden":
            within = "".join(f"{name}." for name in path)
            if misplaced := [key for key in _keys(schema, tree) if key.endswith(f".{step}")]:
                hint = f'did you mean "{misplaced[0]}"?'
            else:
                hint = suggest(str(step), section.model_fields, prefix=within)
            return f'there is no setting "{within}{step}"; {hint}'
    message = error["msg"].removeprefix("Value error, ")
    got = f' (got "{error["input"]}")' if isinstance(error["input"], str) else ""
    return f"{'.'.join(path) or 'settings'}: {message[0].lower()}{message[1:]}{got}"


def _keys(section: type[Record], tree: Tree, prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        inner = _section(field.annotation)
        if inner is None:
            yield prefix + name
        elif name == "streams":
            for stream in tree["streams"]:
                yield from _keys(inner, tree, f"streams.{stream.get('name')}.")
        else:
            yield from _keys(inner, tree, f"{prefix}{name}.")


def _section(annotation: Any) -> type[Record] | None:
    options = (annotation, *get_args(annotation))
    return next((o for o in options if isinstance(o, type) and issubclass(o, Record)), None)
