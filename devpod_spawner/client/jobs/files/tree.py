"""A document whose scalars are still text, and in which everything knows its line."""

from __future__ import annotations

from dataclasses import dataclass, replace

MAX_DEPTH = 32


@dataclass
class Node:
    value: str | list[Node] | dict[str, Node]
    line: int
    is_null: bool = False
    """Spelt as null. A setting takes that for "left out", and a program's argument for text."""
    folded_from: str | None = None
    """The lines that YAML has folded into one, as they stand in the file."""


class Problem(Exception):
    def __init__(self, line: int, message: str, key: str = "") -> None:
        super().__init__(f"{key}: {message}" if key else message)
        self.line = line


def check_depth(depth: int, line: int) -> None:
    if depth > MAX_DEPTH:
        raise Problem(line, f"This is nested more than {MAX_DEPTH} deep. No job needs that: flatten it.")


def put(entries: dict[str, Node], key: str, line: int, node: Node) -> None:
    """An entry is found by its key's line, wherever its value starts."""
    if key in entries and not key.startswith("_"):
        raise Problem(line, f"It is already set on line {entries[key].line}. Keep one of the two.", key)
    entries[key] = replace(node, line=line)
