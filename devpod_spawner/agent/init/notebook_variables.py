"""Asking a dev pod's kernels to save their variables: early, while a warning shows, and for good at the stop."""

import contextlib
import json
import os
import shutil
import site
import socket
import sys
import threading
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.disks import mounted_disks
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.processes import descendants
from devpod_spawner.agent.common.report import explain_exit
from devpod_spawner.agent.common.terminals import broadcast
from devpod_spawner.agent.init.stop_notice import is_scratch
from devpod_spawner.agent.variables.store import SCRATCH_VARIABLE, Store

EARLY_SECONDS = 5
# Early saves take at most a tenth of the time.
REST_FOR_EACH_SECOND = 9
# Of the grace period. The rest is for Jupyter and the terminals to end.
SHARE_OF_GRACE = 0.85
# core/pods/diagnosis.py finds the report in the termination message by this.
REPORT_PREFIX = "Variables: "
MOST_REPORTED = 1500

# devpod_jupyter/notebooks.py reads the first, and leaves the second when Jupyter is asked to shut down.
INIT_PID, SHUT_DOWN = paths.KERNELS / "init.pid", paths.KERNELS / "shut-down"

Answer = dict[str, Any]


def set_up_variables(environment: dict[str, str]) -> None:
    """Have kernels keep their variables, unless the operator has turned that off or no disk outlives the pod."""
    shutil.rmtree(paths.KERNELS, ignore_errors=True)  # the container may have run before
    if not (folder := _folder_of_saves(environment)):
        return
    # Also where it is off, so that earlier saves still expire.
    store = Store(environment | {"DEVPOD_VARIABLES": folder})
    threading.Thread(target=_tidy, args=(store,), daemon=True).start()
    if "DEVPOD_VARIABLES_BYTES" not in environment:
        return
    paths.KERNELS.mkdir(0o700, parents=True, exist_ok=True)
    replace_file(INIT_PID, str(os.getpid()))
    environment["DEVPOD_VARIABLES"] = folder
    environment["DEVPOD_IMAGE_PACKAGES"] = packages_digest(sys.base_prefix, Path(sys.executable).parents[1])
    if is_scratch(environment):
        environment[SCRATCH_VARIABLE] = os.path.realpath(environment["HOME"])
    if theirs := environment.get("PYTHONSTARTUP"):
        environment["DEVPOD_PYTHONSTARTUP"] = theirs
    environment["PYTHONSTARTUP"] = str(paths.ETC / "python-startup.py")


def packages_digest(*prefixes: str | Path) -> str:
    """Tells apart two images that bore one tag, by their packages' versions before the user can install any."""
    folders = map(Path, site.getsitepackages([str(each) for each in prefixes]))
    names = sorted({found.name for folder in folders for found in folder.glob("*-info")})
    return f"{zlib.crc32(os.fsencode(' '.join(names))):08x}"


def _folder_of_saves(environment: Mapping[str, str]) -> str | None:
    home = environment["HOME"]
    if not is_scratch(environment):
        return f"{home}/.local/share/devpod-variables"
    own = (
        disk for disk in mounted_disks(environment) if disk.size and not disk.read_only and disk.path != home
    )
    return next((f"{disk.path}/.devpod-variables" for disk in own), None)


def _tidy(store: Store) -> None:
    with contextlib.suppress(OSError):
        store.make_private()
        store.prune()


def ask_kernel(pid: int, request: Mapping[str, Any]) -> Answer:
    """Send a request of agent/variables/kernel.py, and wait for its answer. A kernel that has gone has no key."""
    with socket.socket(socket.AF_UNIX) as connection:
        try:
            connection.connect(str(paths.KERNELS / f"{pid}.sock"))
        except OSError:
            return {"key": None}
        try:
            connection.sendall(json.dumps(request).encode() + b"\n")
            with connection.makefile("rb") as lines:
                return dict(json.loads(lines.readline()))
        except (OSError, ValueError):
            return {"key": "a notebook", "error": "its kernel ended"}


def _kernels() -> list[int]:
    listed = {int(each.stem) for each in paths.KERNELS.glob("*.sock")}
    return [process.pid for process in descendants() if process.pid in listed] if listed else []


def save_if_warned() -> float | None:
    """Save the kernels that are at rest, if the user has been warned of a stop. Returns the pause to take."""
    try:
        showing = json.loads(paths.SHOWING.read_bytes())
    except OSError:
        return None
    started = time.monotonic()
    if any(each.get("ends_at") or each.get("keep") for each in showing):
        for pid in _kernels():
            ask_kernel(pid, {"do": "early"})
    return max(EARLY_SECONDS, REST_FOR_EACH_SECOND * (time.monotonic() - started))


class FinalSave:
    """The saves at a stop. They run side by side, while the pod's other programs get their SIGTERM."""

    def __init__(self, grace: float) -> None:
        seconds = grace * SHARE_OF_GRACE
        self._deadline = time.monotonic() + seconds
        self.kernels = _kernels()
        self._answers: dict[int, Answer] = {}
        self._reporting = threading.Lock()
        self._threads = [
            threading.Thread(target=self._save, args=(pid, seconds), daemon=True) for pid in self.kernels
        ]
        for thread in self._threads:
            thread.start()

    def wait(self) -> None:
        """Wait for the saves, but never beyond the grace period, and say how they went."""
        for thread in self._threads:
            thread.join(max(0, self._deadline - time.monotonic()))
        report, self.kernels = self._report(), []  # a late answer is only of the kernel's end
        if report:
            broadcast(report)

    def _save(self, pid: int, seconds: float) -> None:
        self._answers[pid] = ask_kernel(pid, {"do": "final", "seconds": seconds})
        self._report()  # in case another program outlasts the grace period

    def _report(self) -> str:
        late = {"key": "a notebook", "error": "time ran out"}
        with self._reporting:
            parts = [part for pid in self.kernels if (part := _describe(self._answers.get(pid, late)))]
            if not parts:
                return ""
            report = f"{REPORT_PREFIX}{'; '.join(parts)}"[:MOST_REPORTED] + "."
            explain_exit(report)
        return report


def _describe(answer: Answer) -> str | None:
    if not answer["key"] or not ("error" in answer or answer["saved"] or answer["unsaved"]):
        return None
    name = Path(answer["key"]).name
    if "error" in answer:
        return f"not saved for {name} ({answer['error']}), which keeps any earlier save"
    words = f"saved {len(answer['saved'])} of {name}"
    if answer["interrupted"]:
        words += " after interrupting its cell"
    if unsaved := list(answer["unsaved"]):
        words += f", but not {', '.join(unsaved[:5])}{f' and {len(unsaved) - 5} more' if unsaved[5:] else ''}"
    if evicted := answer.get("evicted"):
        words += f", and removed those of {', '.join(map(os.path.basename, evicted))} to make room"
    return words
