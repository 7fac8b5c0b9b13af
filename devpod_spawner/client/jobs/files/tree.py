"""A document whose scalars are still text, and in which everything knows its line."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ...errors import DevPodError

MAX_DEPTH = 32


@dataclass
class Node:
    """A scalar, a list or a mapping, with the line that it is on."""

    value: str | list[Node] | dict[str, Node]
    line: int
    is_null: bool = False
    """Whether it is spelt as null. A setting takes that for "left out", and a program's argument for text."""
    folded_from: str | None = None
    """The lines that YAML has folded into one, as they stand in the file."""


class Problem(Exception):
    """A mistake at a line of a file."""

    def __init__(self, line: int, message: str, key: str = "") -> None:
        super().__init__(f"{key}: {message}" if key else message)
        self.line = line

    def in_file(self, name: str) -> DevPodError:
        return DevPodError(f"{name}, line {self.line}: {self}", "bad_job_file")


def not_text(line: int) -> Problem:
    return Problem(line, "This is not UTF-8 text. Save the file as UTF-8, not as ANSI.")


def check_depth(depth: int, line: int) -> None:
    if depth > MAX_DEPTH:
        raise Problem(line, f"This is nested more than {MAX_DEPTH} deep. No job needs that: flatten it.")


def put(entries: dict[str, Node], key: str, line: int, node: Node) -> None:
    """Add an entry, which takes its key's line wherever its value starts. A repeated key is refused."""
    if key in entries and not key.startswith("_"):
        raise Problem(line, f"It is already set on line {entries[key].line}. Keep one of the two.", key)
    entries[key] = replace(node, line=line)
