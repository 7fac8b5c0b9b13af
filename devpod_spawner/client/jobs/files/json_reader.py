"""JSON as people write it, with comments and trailing commas. The standard parser keeps no lines."""

from __future__ import annotations

import json
import re

from .tree import Node, Problem, check_depth, put

_BLANK = re.compile(r"(?:\s+|(?://|#)[^\n]*|/\*.*?\*/)*", re.DOTALL)
_BARE = re.compile(r"true|false|null|[-+]?[0-9.]+(?:[eE][-+]?[0-9]+)?")
_STRINGS = json.JSONDecoder(strict=False)


def looks_like_json(text: str) -> bool:
    return _Reader(text).next_character() == "{"


def read_json(text: str) -> Node:
    reader = _Reader(text)
    root = reader.value(0)
    if reader.next_character():
        raise reader.unexpected("the end of the file")
    return root


class _Reader:
    def __init__(self, text: str) -> None:
        self._text, self._position, self._line = text, 0, 1

    def next_character(self) -> str:
        if blank := _BLANK.match(self._text, self._position):
            self._move_to(blank.end())
        return self._text[self._position : self._position + 1]

    def value(self, depth: int) -> Node:
        first, line = self.next_character(), self._line
        check_depth(depth, line)
        if self._take("{"):
            entries: dict[str, Node] = {}
            while self._has_more("}", is_first=not entries):
                key, key_line = self._string("a key in double quotes"), self._line
                if not self._take(":"):
                    raise self.unexpected(f"a colon after {key!r}")
                put(entries, key, key_line, self.value(depth + 1))
            return Node(entries, line)
        if self._take("["):
            items: list[Node] = []
            while self._has_more("]", is_first=not items):
                items.append(self.value(depth + 1))
            return Node(items, line)
        if first != '"' and (bare := _BARE.match(self._text, self._position)):
            self._move_to(bare.end())
            return Node(bare[0], line, is_null=bare[0] == "null")
        return Node(self._string("a value, with text in double quotes"), line)

    def unexpected(self, wanted: str) -> Problem:
        found = self._text[self._position : self._position + 20].partition("\n")[0]
        return Problem(
            self._line, f"Expected {wanted}, but {f'found: {found}' if found else 'the file ends.'}"
        )

    def _has_more(self, closer: str, *, is_first: bool) -> bool:
        if not (is_first or self._take(",") or self.next_character() == closer):
            raise self.unexpected(f"a comma or {closer}")
        return not self._take(closer)

    def _string(self, wanted: str) -> str:
        if self.next_character() != '"':
            raise self.unexpected(wanted)
        try:
            text, end = _STRINGS.raw_decode(self._text, self._position)
        except ValueError as error:
            advice = (
                "Write a backslash as \\\\." if "escape" in str(error) else "Close it with a double quote."
            )
            raise Problem(self._line, f"This text is not valid JSON. {advice}") from None
        if self._text.find("\n", self._position, end) >= 0:
            raise Problem(
                self._line, "This text runs past the end of its line. Close it with a double quote."
            )
        self._move_to(end)
        return str(text)

    def _take(self, character: str) -> bool:
        if is_next := self.next_character() == character:
            self._position += 1
        return is_next

    def _move_to(self, position: int) -> None:
        self._line += self._text.count("\n", self._position, position)
        self._position = position
