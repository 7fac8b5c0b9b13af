"""The hub's messages are read on pages too, which drop what stands in parentheses for a terminal."""

import ast
import re
from pathlib import Path

import devpod_spawner

PACKAGE = Path(devpod_spawner.__file__).parent
FOR_A_TERMINAL = re.search(
    r"const FOR_A_TERMINAL = /(.+)/g;", (PACKAGE / "hub/static/lib/wording.js").read_text()
)[1]
# Where the refusals and warnings of the job form and the picker are worded.
SOURCES = ("core/jobs/*.py", "core/hardware/*.py", "core/queue/*.py", "core/storage/*.py", "hub/api/job*.py")


def texts_in(node):
    """The strings of a syntax tree, less its docstrings. An f-string is one, with `?` for each value."""
    if isinstance(node, ast.JoinedStr):
        yield "".join(part.value if isinstance(part, ast.Constant) else "?" for part in node.values)
    elif isinstance(node, ast.Constant):
        yield str(node.value)
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from texts_in(child)


def test_no_message_for_a_form_names_a_flag():
    files = [file for pattern in SOURCES for file in PACKAGE.glob(pattern)]
    texts = [text for file in files for text in texts_in(ast.parse(file.read_text()))]
    assert any(re.search(FOR_A_TERMINAL, text) for text in texts)
    assert [text for text in texts if re.search(r"[ `(]--[a-z]", re.sub(FOR_A_TERMINAL, "", text))] == []
