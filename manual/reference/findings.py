"""docs/findings.md, from the places in the doctor's source that make a finding."""

import ast
import re
from collections.abc import Iterator

from manual.reference.markdown import code, prose, table
from sandbox.layout import REPO

_STATUSES = {
    "fault": "fault",
    "warning": "warning",
    "problem": "fault or warning",
    "skipped": "skipped",
    "skip": "skipped",
    "not_done": "skipped",
}


def parts() -> dict[str, object]:
    # Several places can give one reason, and the one with the most fixed words tells the most.
    fullest = {row[0]: row for row in sorted(findings(), key=lambda row: (row[0], len(row[2]), row))}
    return {"findings": table(("Reason", "Status", "A message, and its fix"), fullest.values())}


def findings() -> Iterator[tuple[str, str, str]]:
    for file in REPO.glob("devpod_spawner/*/doctor/*.py"):
        texts: dict[str, str] = {}
        nodes = ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        for node in sorted(nodes, key=lambda node: getattr(node, "lineno", 0)):
            match node:
                case ast.Assign([ast.Name(name)], value):
                    texts[name] = _text(value, texts)
                case ast.Call(function, [ast.Constant(str(reason)), *rest]):
                    on, _, name = ast.unparse(function).rpartition(".")
                    if name in _STATUSES and on != "log":
                        words = " ".join(_text(each, texts) for each in rest[:2])
                        yield code(reason), _STATUSES[name], prose(re.sub(r"…(\.? ?…)+", "…", words))


def _text(message: ast.expr, texts: dict[str, str]) -> str:
    """Return the fixed words of a message. `texts` has those of the variables that were set above it."""
    match message:
        case ast.Constant(str(text)):
            return text
        case ast.Name(name):
            return texts.get(name, "…")
        case ast.FormattedValue(value):
            return _text(value, texts)
        case ast.JoinedStr(pieces):
            return "".join(_text(each, texts) for each in pieces)
        case ast.BinOp(left, ast.Add(), right):
            return _text(left, texts) + _text(right, texts)
        case _:
            return "…"
