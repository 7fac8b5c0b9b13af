"""What a notebook's variables depend on besides one another: its file, image, Python, folder and imports."""

import contextlib
import importlib
import json
import os
import platform
import re
import sys
import types
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .module_state import ASSIGNMENT, fingerprints, is_own_file
from .store import Save, Store, describe_error

IMPORT = re.compile(r"(?:^|[;:])\s*import\s+([\w., ]+)|^\s*from\s+([\w.]+)\s+import\b", re.MULTILINE)
# Environment variables that are named but not saved.
NOT_SAVED = re.compile(r"^\w*(TOKEN(?!IZER)|SECRET|KEY|PASS|CREDENTIAL|AUTH)|://[^/]*@", re.I)


class Surroundings:
    """Records how a kernel has changed its process since its start, and makes the same changes in another."""

    def __init__(self) -> None:
        self._folder, self._path, self._environment = os.getcwd(), list(sys.path), dict(os.environ)
        self._imports: dict[str, None] = {}
        self._assigned: set[str] = set()

    def note_cell(self, source: str) -> None:
        """Remember a cell's imports, since `import a.b` leaves no variable that tells of `b`, and its assignments."""
        self._assigned.update(ASSIGNMENT.findall(source))
        for plain, origin in IMPORT.findall(source):
            self._imports |= {
                words[0]: None for part in (plain or origin).split(",") if (words := part.split())
            }

    def record(self, key: str, variables: Mapping[str, Any]) -> dict[str, Any]:
        held = [each.__name__ for each in variables.values() if type(each) is types.ModuleType]
        imports = [name for name in self._imports if name in sys.modules]
        folder = self._folder
        with contextlib.suppress(OSError):
            folder = os.getcwd()
        files = _module_files({*imports, *held})
        own = [name for name, (file, _) in files.items() if is_own_file(file)]
        return {
            "key": key,
            "cells": sorted(cell_ids(key)),
            "runtime": runtime(),
            "folder": None if folder == self._folder else folder,
            "path": [[at, os.fspath(each)] for at, each in enumerate(sys.path) if each not in self._path],
            "imports": imports,
            "files": files,
            "module_state": fingerprints(self._assigned, variables, own),
            "unset": sorted(self._environment.keys() - os.environ.keys()),
            "environment": {
                name: None if NOT_SAVED.search(f"{name}={value}") else value
                for name, value in os.environ.items()
                if self._environment.get(name) != value
            },
        }

    def restore(self, facts: Mapping[str, Any]) -> dict[str, str]:
        """Put back the environment, the folder, the path and the imports. Returns what failed, and why."""
        failed = {}
        for name in facts.get("unset", ()):
            os.environ.pop(name, None)
        os.environ.update(
            {name: value for name, value in facts["environment"].items() if _applies(name, value)}
        )
        try:
            os.chdir(facts["folder"] or os.curdir)
        except OSError as error:
            failed[f"the working folder {facts['folder']}"] = str(error.strerror)
        for at, entry in facts["path"]:
            if entry not in sys.path:
                sys.path.insert(at, entry)
        for name in facts["imports"]:
            try:
                importlib.import_module(name)
                self._imports[name] = None
            except (Exception, SystemExit) as error:
                failed[f"import {name}"] = describe_error(error)
        return failed

    def unset_variables(self, facts: Mapping[str, Any]) -> list[str]:
        """The environment variables that were not put back, and that no import has set again."""
        unsaved = (name for name, value in facts["environment"].items() if not _applies(name, value))
        return [name for name in unsaved if os.environ.get(name) == self._environment.get(name)]


def _applies(name: str, value: str | None) -> bool:
    """Whether an environment variable was saved, and is no choice among GPUs that this pod lacks."""
    if value is None or not name.endswith("_VISIBLE_DEVICES"):
        return value is not None
    present = {"", "-1", *map(str, range(int(os.environ.get("DEVPOD_GPUS") or 0)))}
    return present.issuperset(each.strip() for each in value.split(","))


def runtime() -> dict[str, str]:
    python = f"{platform.python_version()} in {sys.prefix} on {platform.machine()}"
    return {
        "image": os.environ.get("JUPYTER_IMAGE", "unknown"),
        "Python": python,
        "digest of the image's packages": os.environ.get("DEVPOD_IMAGE_PACKAGES", "unknown"),
    }


def _stamp(file: str) -> list[int] | None:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return [status.st_size, int(status.st_mtime)]


def _module_files(imported: Iterable[str]) -> dict[str, Any]:
    """The files of the packages that the notebook imported, and of all the user's own modules, with their stamps."""
    packages, files = {name.partition(".")[0] for name in imported}, {}
    left_out = {*sys.stdlib_module_names, "__main__", "__mp_main__", "sitecustomize"}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is types.ModuleType else None
        if not isinstance(file, str) or name.partition(".")[0] in left_out:
            continue
        if name in packages or is_own_file(file):
            files[name] = [file, _stamp(file)]
    return files


def changed_modules(facts: Mapping[str, Any]) -> list[str]:
    return [
        name
        for name, (file, stamp) in facts["files"].items()
        if name in sys.modules and _stamp(file) != stamp
    ]


def cell_ids(notebook: str) -> set[str]:
    """The ids of a notebook's cells. They tell it from a later one of the same name, and follow it to a new name."""
    try:
        return {cell["id"] for cell in json.loads(Path(notebook).read_bytes())["cells"]}
    except (OSError, ValueError, KeyError, TypeError):
        return set()


def saves_for(store: Store, key: str) -> list[Save]:
    """A key's saves, the newest first. A notebook that was moved finds those of its old name, and a copy does not."""
    own, cells = store.saves(key), cell_ids(key)
    if not cells or (own and not _is_of_another(own[0], cells)):
        return own
    moved = [
        each
        for each in store.saves()
        if 2 * len(cells & {*each.manifest["cells"]}) > len(each.manifest["cells"])
        and _is_of_another(each, cell_ids(each.manifest["key"]))
    ]
    return moved or own


def _is_of_another(save: Save, cells: set[str]) -> bool:
    """Whether a save is not of the notebook with these cells. A new notebook's file has none."""
    return bool(save.manifest["cells"]) and cells.isdisjoint(save.manifest["cells"])


def reason_to_ask(save: Save, key: str) -> str | None:
    """Why a save is restored only at the user's word, if it is."""
    for what, now in runtime().items():
        if (then := save.manifest["runtime"][what]) != now:
            return f"the {what} was {then}, and is now {now}"
    if _is_of_another(save, cell_ids(key)):
        return "they seem to be of another notebook that had this name"
    return None
