"""YAML, composed from PyYAML's events so that nothing is converted, constructed or expanded without limit."""

import json
import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml

from .tree import Node, Problem, check_depth, not_text, put

# Characters, with every alias written out.
MAX_EXPANDED_SIZE = 4 * 1024 * 1024
_NODE_SIZE = 8
_NULLS = ("", "~", "null", "Null", "NULL")
_TAGS = [
    None,
    *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "null", "seq", "map")),
]
# Text pasted from a web page has no-break spaces in its layout, which look right and mean something else.
_PASTED_SPACE = re.compile(r"(?:^|(?<=[\r\ufeff]))[ -]*(?:[\w.-]+: *)?\xa0", re.MULTILINE)
_PASTED_ADVICE = "Replace its no-break space with a plain one."
_LINE_END = re.compile(r"\r\n?|\n")
_PLACEHOLDER = re.compile(r"\{\{ *\w[\w.-]* *\}\}")


def read_yaml(content: bytes) -> Node:
    with open_yaml(yaml.BaseLoader, content) as loader:
        if pasted := _PASTED_SPACE.search(loader.buffer):
            raise Problem(_line_at(loader.buffer, pasted.end()), _PASTED_ADVICE)
        return _Composer(loader).document()


@contextmanager
def open_yaml(loader_class: type[Any], content: bytes, *, may_quote: bool = True) -> Iterator[Any]:
    """Yield a loader of PyYAML's, and turn its errors into Problems. Its own words may quote a secret."""
    try:
        loader = loader_class(content)
    except yaml.reader.ReaderError as error:
        encoding = json.detect_encoding(content)
        if error.encoding != "unicode":  # the position counts bytes
            raise not_text(content[: error.position].decode(encoding, "replace").count("\n") + 1) from None
        line = _line_at(content.decode(encoding, "replace"), error.position)
        advice = "Remove it." if error.character else "Remove it, or save the file as UTF-8."
        raise Problem(line, f"It holds the control character {error.character:#04x}. {advice}") from None
    try:
        yield loader
    except yaml.MarkedYAMLError as error:
        marks = [mark for mark in (error.problem_mark, error.context_mark) if mark]
        # What is left open is noticed only further on.
        is_unclosed = "stream" in str(error.problem) or "simple key" in str(error.context)
        line = _line_at(loader.buffer, marks[-1 if is_unclosed else 0].index)
        advice = _advice(_LINE_END.split(loader.buffer)[line - 1])
        if pasted := _PASTED_SPACE.search(loader.buffer):
            line, advice = _line_at(loader.buffer, pasted.end()), _PASTED_ADVICE
        detail = f": {error.problem}" if may_quote else ""
        raise Problem(line, f"This is not valid YAML{detail}. {advice}") from None
    except (ValueError, OverflowError):  # PyYAML hands these numbers to chr() and int() unchecked
        message = "An escape or a version is out of range. For a backslash, use single quotes."
        raise Problem(loader.line + 1, message) from None


def _line_at(text: str, position: int) -> int:
    return len(_LINE_END.findall(text, 0, position)) + 1


def _advice(line: str) -> str:
    if "\t" in line:
        return "Use spaces, not tabs."
    if line.startswith("```"):
        return "Remove the ``` lines."
    if "{{" in line:
        return "Put text that holds {{ }} in quotes."
    return "Check the indentation, and put text that holds a colon or a bracket in quotes."


class _Composer:
    """Builds Nodes. `yaml.compose` would refuse an anchor that is set twice, and has no limits."""

    def __init__(self, loader: Any) -> None:
        self._text: str = loader.buffer
        self._events = iter(loader.get_event, None)
        self._anchors: dict[str, tuple[Node, int]] = {}
        self._size = 0

    def document(self) -> Node:
        documents = [
            self._node(next(self._events), 0)
            for each in self._events
            if isinstance(each, yaml.DocumentStartEvent)
        ]
        documents = [each for each in documents if not each.is_null]
        if len(documents) > 1:
            raise Problem(documents[1].line, "A second document starts here. Keep one job in a file.")
        return documents[0] if documents else Node("", 1, is_null=True)

    def _node(self, event: Any, depth: int) -> Node:
        line, size_before = event.start_mark.line + 1, self._size
        check_depth(depth, line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Problem(
                    line, f"No &{event.anchor} ends above. If *{event.anchor} is text, put it in quotes."
                )
            node, size = self._anchors[event.anchor]
            self._grow(size, line)
            return node
        if event.tag not in _TAGS:
            raise Problem(line, f"The tag {event.tag} has no meaning here. If it is text, put it in quotes.")
        self._grow(_NODE_SIZE + len(getattr(event, "value", "")), line)
        if isinstance(event, yaml.ScalarEvent):
            node = Node(event.value, line, is_null=event.implicit[0] and event.value in _NULLS)
            node.folded_from = self._folded_lines(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(self._children(depth), line)
        elif event.flow_style and (placeholder := _PLACEHOLDER.match(self._text, event.start_mark.index)):
            self._children(depth)  # to YAML, an unquoted {{ lr }} is a mapping
            node = Node(placeholder[0], line)
        else:
            node = Node(_entries(self._children(depth)), line)
        if event.anchor:
            self._anchors[event.anchor] = node, self._size - size_before
        return node

    def _folded_lines(self, event: Any) -> str | None:
        source = _LINE_END.sub("\n", self._text[event.start_mark.index : event.end_mark.index])
        if "\n" not in source or event.style not in (None, ">"):
            return None
        if event.style:
            return textwrap.dedent(source.partition("\n")[2])
        return "\n".join(line.strip() for line in source.split("\n"))

    def _children(self, depth: int) -> list[Node]:
        children = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            children.append(self._node(event, depth + 1))
        return children

    def _grow(self, size: int, line: int) -> None:
        self._size += size
        if self._size > MAX_EXPANDED_SIZE:
            raise Problem(
                line, f"With its aliases written out, this passes {MAX_EXPANDED_SIZE >> 20} MiB. Use fewer."
            )


def _entries(children: list[Node]) -> dict[str, Node]:
    entries: dict[str, Node] = {}
    merged: dict[str, Node] = {}
    for key, node in zip(children[::2], children[1::2], strict=True):
        if not isinstance(key.value, str):
            raise Problem(key.line, "A key must be text. If these braces are text, put them in quotes.")
        if key.value != "<<":
            put(entries, key.value, key.line, node)
            continue
        for source in node.value if isinstance(node.value, list) else [node]:
            if not isinstance(source.value, dict):
                raise Problem(key.line, "Only mappings can be merged.", "<<")
            merged = source.value | merged
    return merged | entries
