"""docs/architecture.md names only what exists, and leaves out no folder or patch."""

import ast
import re
from pathlib import Path

REPO = Path(__file__).parents[2]
PACKAGE = REPO / "devpod_spawner"
PAGE = (REPO / "docs/architecture.md").read_text()
QUOTED = set(re.findall(r"`([^`\n]+)`", PAGE))
PATHS = {text for text in QUOTED if re.fullmatch(r"\w[\w./-]*(/|\.(py|js|toml))(:[\w.]+)?", text)}


def located(path):
    return next((root / path for root in (PACKAGE, REPO) if (root / path).exists()), None)


def defines(node, name, *inner):
    found = (each for each in node.body if getattr(each, "name", None) == name)
    return any(not inner or defines(each, *inner) for each in found)


def exists(text):
    path, _, name = text.partition(":")
    file = located(path)
    return file and (not name or defines(ast.parse(file.read_text()), *name.split(".")))


def test_each_path_exists_and_defines_what_is_named_in_it():
    assert "hub/pods/startup.py:Startup.run" in PATHS
    assert [text for text in PATHS if not exists(text)] == []


def test_each_other_name_is_in_the_source():
    files = (file for folder in (PACKAGE, REPO / "images/sshd") for file in folder.rglob("*.py"))
    words = {word for file in files for word in re.findall(r"\w+", file.read_text())}
    names = {text for text in QUOTED - PATHS if re.fullmatch(r"\w+(\.\w+)*", text)}
    assert "QueueItem" in names
    assert [name for name in names if not words.issuperset(name.split("."))] == []


def test_each_layer_feature_and_patch_is_on_the_page():
    packages = (*PACKAGE.glob("*/__init__.py"), *PACKAGE.glob("*/*/__init__.py"))
    folders = {f"{file.parent.relative_to(PACKAGE)}/" for file in packages} - {"store/migrations/"}
    patches = {str(file.relative_to(PACKAGE)) for file in PACKAGE.glob("hub/upstream/[!_]*.py")}
    assert (folders | patches) - PATHS == set()
