"""Has a job import its snapshot's copy of a project that is installed editable, and not the folder being edited.

Python runs this at its start, after the .pth files, since the wrapper puts this folder on PYTHONPATH. That may be any
Python of the user's, so it imports nothing of ours. Modules that the snapshot lacks, such as compiled extensions and a
generated `_version.py` that git ignores, still come from the project's folder.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

TYPE_CHECKING = False  # `typing` would slow every Python's start
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any


def _text(*parts: str) -> str:
    try:
        with open(os.path.join(*parts), encoding="utf-8", errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def _editable_projects() -> Iterator[tuple[str, str]]:
    """The name and the folder of each."""
    for site in (each for each in sys.path if each.endswith("-packages") and os.access(each, os.R_OK)):
        for entry in os.listdir(site):
            if entry.endswith(".egg-link") and (lines := _text(site, entry).splitlines()):
                yield entry.rpartition(".")[0], os.path.normpath(os.path.join(*lines))
            elif entry.endswith(".dist-info") and '"editable"' in _text(site, entry, "direct_url.json"):
                import json
                from urllib.parse import unquote, urlsplit

                origin = json.loads(_text(site, entry, "direct_url.json"))
                if origin.get("dir_info", {}).get("editable"):
                    yield entry.partition("-")[0], unquote(urlsplit(origin["url"]).path)


def _copy_of(name: str, folder: str, code: str) -> str | None:
    """Where the snapshot has this project. It goes by the name, since the snapshot may be from a laptop."""
    import re

    named = r"""(?im)\bname\s*=\s*["']?""" + r"[-_.]+".join(re.split(r"[-_.]+", name)) + r"""\s*(["']|$)"""
    parts = folder.strip("/").split("/")
    for copy in (os.path.join(code, *parts[start:]) for start in range(len(parts) + 1)):
        for file in ("pyproject.toml", "setup.cfg", "setup.py"):
            text = _text(copy, file)
            own = re.sub(r"(?ms)^\[\[.*?(?=^\[|\Z)", "", text)  # such tables name indexes and the like
            # A setup.py may work its name out.
            if re.search(named, own) or (name in text and text == _text(folder, file)):
                return copy
    return None


def _moved(path: str, places: dict[str, str]) -> str | None:
    """The same place in the other copy, if that has it."""
    for old in sorted(places, key=len, reverse=True):
        if f"{path}/".startswith(f"{old}/"):
            new = places[old] + path[len(old) :]
            return new if os.path.exists(new) else None
    return None


class _LeftOut:
    """Finds, in the project's folder, the modules of a package that its copy lacks."""

    def __init__(self, copies: dict[str, str]) -> None:
        self._folders = {copy: folder for folder, copy in copies.items()}

    def find_spec(self, name: str, path: Sequence[str] | None = None, _: object = None) -> ModuleSpec | None:
        folders = [found for each in path or () if (found := _moved(each, self._folders))]
        return PathFinder.find_spec(name, folders) if folders else None


def _redirected(find: Callable[..., ModuleSpec | None], copies: dict[str, str]) -> Any:
    """An editable install's own finder, as setuptools and others have, with its answers taken from the copy."""
    from importlib.util import spec_from_file_location

    def find_spec(name: str, *more: object, **named: object) -> ModuleSpec | None:
        spec = find(name, *more, **named)
        file = spec and spec.origin and _moved(spec.origin, copies)
        return spec_from_file_location(name, file) if file else spec

    return find_spec


def _use_the_snapshot(code: str) -> None:
    copies = {}
    for name, folder in _editable_projects():
        if (copy := _copy_of(name, folder, code)) and os.path.realpath(copy) != os.path.realpath(folder):
            copies[folder] = copies[os.path.realpath(folder)] = copy
    if not copies:
        return
    sys.path[:] = [place for each in sys.path for place in (_moved(each, copies), each) if place is not None]
    for finder in sys.meta_path:
        if "editable" in finder.__module__:
            finder.find_spec = _redirected(finder.find_spec, copies)  # type: ignore[method-assign]
    for module in [each for name, each in sys.modules.items() if name.startswith("__editable__")]:
        for folders in getattr(module, "NAMESPACES", {}).values():
            folders[:0] = filter(None, [_moved(each, copies) for each in folders])
    sys.meta_path.append(_LeftOut(copies))


def _give_way() -> None:
    """Run the sitecustomize that this one hides, if there is one."""
    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
    if PathFinder.find_spec(__name__):
        del sys.modules[__name__]
        __import__(__name__)


if __name__ == "sitecustomize":
    try:
        if _code := os.environ.get("DEVPOD_WORKDIR"):
            _use_the_snapshot(_code)
    finally:
        _give_way()
