"""JSON as people write it, with comments and trailing commas, read by `json` and given its lines."""

import json
import re
from collections.abc import Iterator
from typing import Any

from .tree import Node, Problem, check_depth, not_text, put

_STRING = r'"(?:[^"\\\n]|\\.)*(?P<closed>")?'
# Strings, and a comment that is never closed, are matched only so that they stay as they are.
_COMMENT = re.compile(rf"(?://|#)[^\n]*|/\*(?s:.*?)\*/|[^\S\n]|(?P<kept>{_STRING}|/\*(?s:.*))")
_BARE = r"true|false|NaN|-?Infinity|[-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?"
_TOKEN = re.compile(rf"{_STRING}|(?P<bare>{_BARE})(?!\s*:)|null|[][{{}}\n]|,(?=\s*[]}}])")
# By the start of json's own message.
_EXPECTED = {
    "Expecting ','": "a comma or } or ]",
    "Expecting ':'": "a colon",
    "Expecting property": "a key in double quotes",
    "Expecting value": "a value, with text in double quotes",
    "Extra data": "the end of the file",
}


def read_json(content: bytes) -> Node:
    try:
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise not_text(error.object.count(b"\n", 0, error.start) + 1) from None
    text = _COMMENT.sub(
        lambda found: found["kept"] or " " + "\n" * found[0].count("\n"), re.sub(r"\r\n?", "\n", text)
    )
    strict, lines = _strict(text)
    try:
        document = json.loads(strict, object_pairs_hook=tuple, strict=False)
    except json.JSONDecodeError as error:
        raise Problem(error.lineno, _explain(error, text.split("\n")[error.lineno - 1].strip())) from None
    return _node(document, iter(lines))


def _strict(text: str) -> tuple[str, list[int]]:
    """The text with no trailing commas and with numbers quoted as typed, and the line of each key and value."""
    lines, line, depth = [], 1, 0

    def visit(token: re.Match[str]) -> str:
        nonlocal line, depth
        if (word := token[0]) == ",":
            return ""
        if word == "\n":
            line += 1
        elif word in "]}":
            depth -= 1
        elif word[0] == '"' and not token["closed"]:
            raise Problem(line, "This text runs past the end of its line. Close it with a double quote.")
        else:
            check_depth(depth, line)
            lines.append(line)
            depth += word in "[{"
        return f'"{word}"' if token["bare"] else word

    return _TOKEN.sub(visit, text), lines


def _explain(error: json.JSONDecodeError, source: str) -> str:
    for start, wanted in _EXPECTED.items():
        if error.msg.startswith(start):
            found = f"found: {source[:60]}" if error.doc[error.pos :].strip() else "the file ends."
            return f"Expected {wanted}, but {found}"
    advice = "Write a backslash as \\\\." if "escape" in error.msg else "Close it with a double quote."
    return f"This text is not valid JSON. {advice}"


def _node(value: Any, lines: Iterator[int]) -> Node:
    line = next(lines)
    if isinstance(value, tuple):
        entries: dict[str, Node] = {}
        for key, each in value:
            put(entries, key, next(lines), _node(each, lines))
        return Node(entries, line)
    if isinstance(value, list):
        return Node([_node(each, lines) for each in value], line)
    return Node("null" if value is None else value, line, is_null=value is None)
