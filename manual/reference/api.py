"""docs/api.md, from the description that the hub serves as `openapi.json`."""

import inspect
import json
from itertools import groupby

from devpod_spawner.hub.api.openapi import Schema, describe
from manual.reference.markdown import blocks, prose, table

_BOUNDS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "maxLength": "up to {} characters",
    "maxItems": "up to {}",
}


def parts() -> dict[str, object]:
    description = describe("")
    schemas = description["components"]["schemas"]
    groups = groupby(sorted(description["paths"].items()), lambda item: item[0].split("/")[1])
    routes = (
        blocks(f"### /{first}", *(_route(path, *each) for path, methods in paths for each in methods.items()))
        for first, paths in groups
    )
    return {
        "routes": blocks(*routes),
        "objects": blocks(*(_object(*each) for each in sorted(schemas.items()))),
    }


def _route(path: str, method: str, operation: Schema) -> str:
    facts = [f"Scope: `{scope}`." for needs in operation["security"] for scope in needs["token"]]
    if body := operation.get("requestBody"):
        facts.append(f"Body: {_content(body)}.")
    answers = (
        f"{status} with {_content(answer)}" if "content" in answer else status
        for status, answer in operation["responses"].items()
        if status != "default"
    )
    facts.append(f"Answers {', or '.join(answers)}.")
    query = {each["name"]: each["schema"] for each in operation["parameters"] if each["in"] == "query"}
    return blocks(
        f"#### `{method.upper()} {path[1:]}`",
        _text(operation),
        " ".join(facts),
        _fields("Query", {"properties": query}),
    )


def _content(message: Schema) -> str:
    return " or ".join(
        _kind(each["schema"]) if media_type == "application/json" else f"`{media_type}`"
        for media_type, each in message["content"].items()
    )


def _object(name: str, schema: Schema) -> str:
    return blocks(f"### {name}", _text(schema), _fields("Field", schema))


def _fields(heading: str, schema: Schema) -> str:
    rows = (
        (f"`{name}`", _kind(field), _default(field), _text(field))
        for name, field in schema.get("properties", {}).items()
    )
    return table((heading, "Type", "Default", "Meaning"), rows)


def _text(schema: Schema) -> str:
    return prose(inspect.cleandoc(schema.get("description") or ""))


def _default(field: Schema) -> str:
    return "" if field.get("default") in (None, "", [], {}) else f"`{json.dumps(field['default'])}`"


def _kind(schema: Schema) -> str:
    if reference := schema.get("$ref"):
        name = reference.rpartition("/")[2]
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(map(_kind, schema["anyOf"])))
    if "enum" in schema or "const" in schema:
        return " or ".join(f"`{each}`" for each in schema.get("enum") or [schema["const"]])
    words: str = schema.get("format") or schema.get("type", "any")
    if bounds := [text.format(schema[key]) for key, text in _BOUNDS.items() if key in schema]:
        words += f" ({', '.join(bounds)})"
    inner = schema.get("items") or schema.get("additionalProperties")
    return f"{words} of {_kind(inner)}" if isinstance(inner, dict) else words
