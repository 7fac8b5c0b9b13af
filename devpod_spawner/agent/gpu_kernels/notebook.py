"""What a relay remembers of its notebook from one real kernel to the next."""

import contextlib
import json
import os
import re
from collections.abc import Mapping
from typing import Any

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.variables.kernel import notebook_of, seen_before
from devpod_spawner.agent.variables.store import DISMISSED, Store

# VS Code tells a kernel of its notebook by running this.
EDITORS_FILE = re.compile(r'__vsc_ipynb_file__\s*=\s*("(?:[^"\\]|\\.)*")')
MOST_SET_UP = 50


class Notebook:
    """Its name, its cells so far, and where its variables are."""

    def __init__(self, kernel_id: str, environment: Mapping[str, str], command: list[str] | None) -> None:
        """`environment` is what its kernels get on top of their job's. With no `command`, they are the image's."""
        self._command = command
        self._id, self._environment, self._editors_file = kernel_id, environment, None
        self.cells: list[str] = []
        self.set_up: list[str] = []
        """What the editor ran by itself before the first cell, which each new kernel needs."""
        self.last_save: Mapping[str, Any] = {"key": None}
        self.has_run = False
        self._wants_clean = seen_before(paths.KERNELS, kernel_id)
        self._may_have_a_save = False

    def key(self) -> str:
        """What its variables are saved under. A console's last as long as its relay."""
        found = notebook_of(paths.KERNELS, self._id, self._editors_file, os.environ.get("JPY_SESSION_NAME"))
        return found or self.last_save["key"] or f"console {self._id}"

    def note_set_up(self, code: str) -> None:
        if code not in self.set_up and len(self.set_up) < MOST_SET_UP:
            self.set_up.append(code)
        if named := EDITORS_FILE.search(code):
            with contextlib.suppress(ValueError):
                self._editors_file = json.loads(named[1])

    def note_cell(self, count: int, code: str) -> None:
        self.cells[count - 1 :] = [*[""] * (count - 1 - len(self.cells)), code]

    def note_save(self, answer: Mapping[str, Any]) -> None:
        if answer.get("key") and "error" not in answer:
            self.last_save = answer
            self._may_have_a_save = bool(answer["saved"] or answer["unsaved"])

    def next_kernel(self) -> dict[str, Any]:
        """Which variables a new kernel is to have. As with a local kernel, only a pod's first gets earlier ones."""
        if not self.has_run:
            self._wants_clean |= seen_before(paths.KERNELS, self.key())
        is_clean = self._wants_clean and not self._may_have_a_save
        self.has_run = self._may_have_a_save = True
        key = self.last_save["key"] or self.key()
        return {
            "notebook": key,
            "is_clean": is_clean,
            "environment": self._environment,
            "command": self._command,
        }

    def dismiss(self) -> None:
        """Keep the saved variables from coming back unasked."""
        if "DEVPOD_VARIABLES" in os.environ:
            for key in {self.key(), self.last_save["key"]} - {None}:
                for save in Store(os.environ).saves(key)[:1]:
                    save.mark(DISMISSED)
