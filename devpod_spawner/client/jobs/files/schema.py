"""Turns a document into job options, by the published schema. Ranges and names are left to the hub."""

import difflib
import json
import re
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

from .tree import Node, Problem

_FLAGS_ONLY = ("detach", "dry_run", "json")
_OTHER_TOOLS_WORDS = {
    "args": "command",
    "begin": "at",
    "cmd": "command",
    "depends_on": "after",
    "environment": "env",
    "env_vars": "env",
    "conda": "python_env",
    "requirements": "python_env",
    "venv": "python_env",
    "needs": "after",
    "nnodes": "nodes",
    "num_nodes": "nodes",
    "qos": "priority",
    "run": "command",
    "spot": "preemptible",
    "start": "at",
    "start_at": "at",
    "start_time": "at",
    "time": "duration",
    "timeout": "duration",
}
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_PROGRAM = re.compile(
    r"(?:python[\d.]*|pip3?|uv|bash|sh|cd|echo|export|source|torchrun|accelerate|deepspeed|\./\S+\.sh)(?: |$)"
)


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    by_lower_case = {choice.lower(): choice for choice in choices}
    known = _OTHER_TOOLS_WORDS.get(word, "")
    close = [known] if known in by_lower_case else difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f"Did you mean '{by_lower_case[close[0]]}'?" if close else ""


class Reader:
    """Reads Nodes by a schema. Each line is noted by the path that the hub's errors use: `data.0.url`."""

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}

    def read(self, node: Node, schema: dict[str, Any], path: str) -> Any:
        self.lines[path] = node.line
        kind, value = schema.get("type", "text"), node.value
        if "object" in kind and isinstance(value, dict):
            return self._mapping(value, node.line, schema, path)
        if "array" in kind and isinstance(value, list):
            return [self.read(item, schema["items"], f"{path}.{index}") for index, item in enumerate(value)]
        if isinstance(value, str):
            if "enum" in schema:
                return _choice(value, schema["enum"], node.line, path)
            if kind == "text":
                return value
            if "string" in kind:
                script = re.fullmatch(r"(?:steps\.\d+\.)?(command|setup)", path)
                return _command_text(node, value, script[1]) if script else value
            if "boolean" in kind and value.lower() in _TRUTH:
                return _TRUTH[value.lower()]
            if "integer" in kind and (digits := re.fullmatch(r"\s*([-+]?[0-9]{1,18})(\.0*)?\s*", value)):
                return int(digits[1])
        raise _wrong_shape(node, schema, path)

    def _mapping(
        self, entries: dict[str, Node], line: int, schema: dict[str, Any], path: str
    ) -> dict[str, Any]:
        prefix = f"{path}." if path else ""
        if "properties" not in schema:
            each_schema = schema["additionalProperties"]
            return {key: self.read(node, each_schema, prefix + key) for key, node in entries.items()}
        values: dict[str, Any] = {}
        for spelling, node in entries.items():
            if any(re.search(pattern, spelling) for pattern in schema.get("patternProperties", ())):
                continue
            key = spelling.replace("-", "_")  # as the flag is spelt
            if key not in schema["properties"]:
                raise Problem(node.line, _unknown(key, schema["properties"]), prefix + spelling)
            name = "duration" if key == "for" else key
            if name in values:
                first = self.lines[prefix + name]
                raise Problem(node.line, f"It is already set on line {first}. Keep one of the two.", spelling)
            if not node.is_null and key != "$schema":
                values[name] = self.read(node, schema["properties"][key], prefix + name)
        for key in schema.get("required", ()):
            if key not in values:
                raise Problem(line, f"It needs '{key}'.{_example(schema)}", path)
        return values


def _command_text(node: Node, folded: str, key: str) -> str:
    """A command's text, with its own lines where YAML's folding would change what it means."""
    # Folding would make one command of two, and let a comment or a backslash swallow the lines after it.
    if not node.folded_from:
        return folded
    lines = [line.strip() for line in node.folded_from.split("\n") if line.strip()]
    for before, line in pairwise(lines):
        is_open = before.endswith(("\\", "&", "|", ";", "--", "'", '"', " run")) or before.startswith("#")
        if _PROGRAM.match(line) and not is_open and f"{before} {line}" in folded:
            raise Problem(
                node.line,
                f"YAML joins these lines into one, so '{line[:40]}' would be arguments of the line above. "
                f"For several commands write `{key}: |`. For one, end the line above with a backslash.",
                key,
            )
    return node.folded_from if re.search(r"(?m)(?<!\S)#|\\ *$", node.folded_from) else folded


def _choice(word: str, choices: list[str], line: int, path: str) -> str:
    for choice in choices:
        if choice.lower() == word.strip().lower():
            return choice
    raise Problem(line, f"'{word}' is not one of {', '.join(choices)}.", path)


def _unknown(key: str, known: Iterable[str]) -> str:
    if key in _FLAGS_ONLY:
        return f"This is not part of a job. Give --{key.replace('_', '-')} on the command line."
    keys = [each for each in known if each != "$schema"]
    return "There is no such key. " + (did_you_mean(key, keys) or f"The keys are: {', '.join(keys)}.")


def _wrong_shape(node: Node, schema: dict[str, Any], path: str) -> Problem:
    names = {
        "object": "keys with values",
        "array": "a list",
        "integer": "a whole number",
        "boolean": "true or false",
    }
    kind = schema.get("type", "text")
    kinds = [kind] if isinstance(kind, str) else kind
    wanted = (
        "a list"
        if "array" in kind and "object" not in kind
        else " or ".join(names.get(each, "one value") for each in kinds)
    )
    if isinstance(node.value, str):
        found = f"'{node.value[:40]}'" if node.value else "nothing"
    else:
        found = "a list" if isinstance(node.value, list) else "keys with values"
    advice = _example(schema) or " If it is text, put it in quotes."
    return Problem(node.line, f"Expected {wanted}, but found {found}.{advice}", path)


def _example(schema: dict[str, Any]) -> str:
    return f" For example: {json.dumps(schema['examples'][0])}" if "examples" in schema else ""
