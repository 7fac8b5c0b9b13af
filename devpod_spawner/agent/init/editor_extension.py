"""Adds our extension, images/sshd/payload/etc/editor-extension, to VS Code's server and its forks."""

import contextlib
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.processes import all_processes, command_line
from devpod_spawner.agent.init.editor_folders import SERVER_FOLDERS

FOLDER = paths.ETC / "editor-extension"
HEARTBEAT = paths.RUN / "editor-heartbeat"
HEARTBEAT_SECONDS = 30
CODE_SERVER_FOLDER = ".local/share/code-server"
NODE_NAMES = ("node", "MainThread", "node-MainThread")

_FOLDER_OPTION = re.compile(r"\0--(extensions|user-data|server-data)-dir[=\0]([^\0]+)")


class EditorExtension:
    """Keeps the extension in each editor's list of installed ones. A running editor loads it at once."""

    def __init__(self, home: Path) -> None:
        self._usual = {home / folder / "extensions" for folder in (*SERVER_FOLDERS, CODE_SERVER_FOLDER)}
        self._seen: dict[Path, int] = {}

    def install(self) -> None:
        """Add it to each list that has changed. One that is missing, half written or damaged is left to its editor."""
        for folder in self._usual | set(_chosen_folders()):
            file = folder / "extensions.json"
            with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
                if (changed := file.stat().st_mtime_ns) != self._seen.get(file):
                    _add_to(file)
                    self._seen[file] = changed


def _chosen_folders() -> Iterator[Path]:
    """The extension folders of servers that were started by hand, with options."""
    for process in all_processes():
        if process.name in NODE_NAMES:
            for option, value in _FOLDER_OPTION.findall("\0".join(command_line(process.pid))):
                folder = Path(f"/proc/{process.pid}/cwd", value)
                yield folder if option == "extensions" else folder / "extensions"


def _add_to(file: Path) -> None:
    listed, manifest = json.loads(file.read_bytes()), json.loads((FOLDER / "package.json").read_bytes())
    name = f"{manifest['publisher']}.{manifest['name']}"
    if all(each["identifier"]["id"] != name for each in listed):
        ours = {
            "identifier": {"id": name},
            "version": manifest["version"],
            "location": {"$mid": 1, "scheme": "file", "path": str(FOLDER)},
            # In every profile, and never "updated" to what a stranger may publish under its name.
            "metadata": {"isApplicationScoped": True, "pinned": True, "source": "resource"},
        }
        replace_file(file, json.dumps([*listed, ours]), 0o664)


def is_reporting() -> bool:
    """Whether an editor with the extension has a window open on this pod."""
    try:
        return time.time() - HEARTBEAT.stat().st_mtime < HEARTBEAT_SECONDS
    except OSError:
        return False
