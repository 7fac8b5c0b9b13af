"""`openapi.json`, made from the endpoints themselves."""

import asyncio
import re
from dataclasses import dataclass
from functools import cache
from typing import Any, get_type_hints

from jupyterhub.utils import url_path_join
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaMode
from pydantic_core import to_json
from pydantic_core.core_schema import DataclassSchema

import devpod_spawner
from devpod_spawner.core.api import results
from devpod_spawner.hub.api.base import ENDPOINTS, PREFIX, Call, Endpoint, Lines, endpoint
from devpod_spawner.hub.auth.scopes import KEYS, WORK

Schema = dict[str, Any]

_SCOPES = {"work": WORK, "keys": KEYS, "admin": "admin-ui"}


@dataclass(frozen=True)
class Download:
    """An answer that is a file."""

    media_type: str


@endpoint("GET openapi.json", {200: dict[str, Any]}, access="anyone")
async def read_openapi(call: Call) -> None:
    """This description."""
    call.write(await asyncio.shield(_written(asyncio.get_running_loop(), call.hub.base_url)))


@cache
def _written(loop: asyncio.AbstractEventLoop, hub_url: str) -> "asyncio.Future[bytes]":
    """The description as JSON, made once and off the loop: it is slow to make, and anyone may ask."""
    return loop.run_in_executor(None, lambda: to_json(describe(url_path_join(hub_url, PREFIX).rstrip("/"))))


class _Described(GenerateJsonSchema):
    """Adds the descriptions of results, which are plain dataclasses with their texts in `Annotated`."""

    def dataclass_schema(self, schema: DataclassSchema) -> Schema:
        described: Schema = super().dataclass_schema(schema) | {"description": schema["cls"].__doc__}
        for name, hint in get_type_hints(schema["cls"], include_extras=True).items():
            for text in getattr(hint, "__metadata__", ()):
                described["properties"][name]["description"] = text
        return described


def describe(server_url: str) -> Schema:
    components: Schema = {}
    paths: dict[str, Schema] = {}
    for each in ENDPOINTS:
        paths.setdefault(f"/{each.path}", {})[each.method.lower()] = _operation(each, components)
    return {
        "openapi": "3.1.0",
        "info": {"title": "devpod-spawner", "version": devpod_spawner.__version__},
        "servers": [{"url": server_url}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(each: Endpoint, components: Schema) -> Schema:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in re.findall(r"\{(\w+)\}", each.path)
    ]
    if each.query:
        fields = each.query.model_json_schema()["properties"]
        parameters += [{"name": name, "in": "query", "schema": schema} for name, schema in fields.items()]
    responses: Schema = {
        str(status): {"description": "Done", **_content(kind, components)}
        for status, kind in each.answers.items()
    }
    if each.query and "csv" in fields.get("format", {}).get("enum", ()):
        responses["200"]["content"]["text/csv"] = {"schema": {"type": "string"}}
    operation: Schema = {
        "operationId": each.function.__name__,
        "description": each.function.__doc__,
        "security": [{"token": [_SCOPES[each.access]]}] if each.access in _SCOPES else [],
        "parameters": parameters,
        "responses": responses
        | {"default": {"description": "Refused", **_content(results.Error, components)}},
    }
    if each.body:
        operation["requestBody"] = {"required": True, **_content(each.body, components, "validation")}
    return operation


def _content(kind: Any, components: Schema, mode: JsonSchemaMode = "serialization") -> Schema:
    if kind is None:
        return {}
    if isinstance(kind, Download):
        return {"content": {kind.media_type: {}}}
    if kind is bytes:
        return {"content": {"text/plain": {"schema": {"type": "string"}}}}
    media_type, kind = (
        ("application/x-ndjson", kind.model) if isinstance(kind, Lines) else ("application/json", kind)
    )
    schemas, shared = TypeAdapter.json_schemas(
        [(0, mode, TypeAdapter(kind))],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Described,
    )
    components |= shared.get("$defs", {})
    return {"content": {media_type: {"schema": schemas[0, mode]}}}
