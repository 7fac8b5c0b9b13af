"""Helm values files, read and merged as Helm does."""

import json
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any

import yaml

from ...errors import DevPodError, cause_of
from ...jobs.files.tree import Problem
from ...jobs.files.yaml_reader import open_yaml

Values = dict[str, Any]

MAX_FILE_BYTES = 4 * 1024 * 1024
_MAX_VALUES = 500_000
_SECTIONS = ("hub", "singleuser", "proxy", "ingress", "cull", "scheduling", "prePuller")
_OTHER_KEYS = ("custom", "debug", "global", "rbac", "imagePullSecret", "imagePullSecrets", "fullnameOverride")


class _Loader(yaml.SafeLoader):
    """Reads a date, or a value with an unknown tag, as text. So does Helm."""


def _untagged(loader: _Loader, node: Any) -> Any:
    if isinstance(node, yaml.MappingNode):
        return loader.construct_mapping(node, deep=True)
    return loader.construct_sequence(node, deep=True) if isinstance(node, yaml.SequenceNode) else node.value


for _tag in (None, "tag:yaml.org,2002:timestamp", "tag:yaml.org,2002:value", "tag:yaml.org,2002:binary"):
    _Loader.add_constructor(_tag, _untagged)


def read_values(path: str) -> Values:
    """The JupyterHub chart's part of a file. `-` is stdin."""
    name = "stdin" if path == "-" else path
    try:
        with open(sys.stdin.fileno() if path == "-" else path, "rb", closefd=path != "-") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise _bad(f"Cannot read {name}: {cause_of(error)}.") from None
    if len(content) > MAX_FILE_BYTES:
        raise _bad(f"{name} is larger than the {MAX_FILE_BYTES >> 20} MiB that a values file may be.")
    try:
        given = _documents(name, content)
        documents = [_expanded(each, iter(range(_MAX_VALUES))) for each in given if each is not None]
    except Problem as problem:
        raise _bad(f"{name}, line {problem.line}: {problem}") from None
    except (RecursionError, OverflowError):
        raise _bad(f"{name} is too deep or too large with its aliases written out. Use fewer.") from None
    if not all(isinstance(each, dict) for each in documents):
        raise _bad(f"{name} is not a mapping of Helm values. `helm get values RELEASE -o yaml` prints yours.")
    if any("sops" in each for each in documents):
        raise _bad(f"{name} is encrypted. Pass it as: --values <(sops --decrypt {name})")
    values = reduce(merge, map(_charts_part, documents), Values())
    for section in _SECTIONS:
        if not isinstance(values.get(section) or {}, dict):
            raise _bad(f"{name}: {section} must be a mapping. Check its indentation.")
    for key in values:
        if str(key).strip().lower() in map(str.lower, _SECTIONS) and key not in _SECTIONS:
            raise _bad(f"{name}: the chart has no section {key!r}. Check its capitals and spaces.")
        if "\xa0" in str(key):
            raise _bad(f"{name} is indented with no-break spaces, as text from a web page is. Use spaces.")
    return values


def _documents(name: str, content: bytes) -> list[Any]:
    with suppress(ValueError):  # PyYAML cannot read JSON that is indented with tabs
        return [json.loads(content)]
    with open_yaml(_Loader, content, may_quote=False) as loader:
        nodes = []
        while loader.check_node():
            nodes.append(loader.get_node())
        try:
            return [loader.construct_document(node) for node in nodes]
        except (ValueError, KeyError):
            raise _bad(f"{name} has a value that does not suit its tag. Remove the tag.") from None


def _expanded(value: Any, allowance: Iterator[int]) -> Any:
    if next(allowance, None) is None:
        raise OverflowError
    if isinstance(value, dict):
        return {str(key): _expanded(each, allowance) for key, each in value.items()}
    return [_expanded(each, allowance) for each in value] if isinstance(value, list) else value


def _charts_part(values: Values) -> Values:
    """JupyterHub's values, which a chart that depends on it holds under `jupyterhub`."""
    if isinstance(inner := values.get("jupyterhub"), dict):
        return inner
    if values.keys().isdisjoint(_SECTIONS):
        for each in values.values():
            if isinstance(each, dict) and isinstance(inner := each.get("jupyterhub"), dict):
                return inner
    return values


def is_for_the_chart(values: Values) -> bool:
    return not values.keys().isdisjoint((*_SECTIONS, *_OTHER_KEYS))


def merge(earlier: Values, later: Values) -> Values:
    """Merge as Helm does: mappings key by key, while a list, a scalar or null replaces what was there."""
    both = (key for key in later if isinstance(later[key], dict) and isinstance(earlier.get(key), dict))
    return earlier | later | {key: merge(earlier[key], later[key]) for key in both}


def at(values: Any, path: str, default: Any = None) -> Any:
    """The value at a dotted path. The default also stands in for null, and for a value of another type."""
    for key in path.split("."):
        values = values.get(key) if isinstance(values, dict) else None
    return default if values is None or not (default is None or isinstance(values, type(default))) else values


def entries(collection: Any) -> list[Values]:
    """The mappings in a list or in a mapping, since the chart and KubeSpawner take many settings as either."""
    given = collection.values() if isinstance(collection, dict) else collection
    return [each for each in given if isinstance(each, dict)] if isinstance(collection, (dict, list)) else []


def _bad(message: str) -> DevPodError:
    return DevPodError(message, "bad_values")
