"""Tying a `Keeper` to a running kernel: restoring before its first cell, and saving when the pod asks.

Each kernel listens on `PID.sock` in the pod's folder of kernels. A request is one line of JSON, and so is its answer:

| `do`      | Does                                                                                           |
| `survey`  | Says what could be saved, and writes nothing                                                   |
| `early`   | Saves if the kernel is at rest and has changed. A cell that arrives meanwhile cancels the save |
| `release` | The same, but only if all can be saved. With no `error` and no `unsaved`, the kernel may end   |
| `final`   | Interrupts a running cell, waits up to `seconds` for it to end, and saves                      |

A request may give a new `key`.
The answer has `key`, and either `error` or `saved`, `unsaved`, `bytes` and `interrupted`.
"""

import atexit
import contextlib
import json
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

from .keeper import Keeper
from .store import (
    DISMISSED,
    LIBRARY_STATES,
    SCRATCH_VARIABLE,
    Cancelled,
    Contents,
    Store,
    describe_error,
    digest,
)

# Names the key of a kernel that is not one of Jupyter's sessions.
KEY_VARIABLE = "DEVPOD_VARIABLES_KEY"
# Set for a kernel that takes the place of one that its user restarted in another pod.
CLEAN_VARIABLE = "DEVPOD_VARIABLES_CLEAN"
# devpod_jupyter/notebooks.py writes it: each kernel's notebook, by the kernel's id.
NOTEBOOKS = "notebooks.json"
REST_SECONDS = 10
# A save this quick is made again at the stop even if no cell has run, since a thread may have changed something.
QUICK_SECONDS = 2
INTERRUPT_SECONDS = 2
# Of a final save's time. The rest is for removing a save that is cut short, and for answering.
SHARE_FOR_WRITING = 0.95
POLL_SECONDS = 0.05
BUSY = "it is busy"
WAITS_FOR_A_PROGRAM = ("IPython.utils._process", "subprocess")


class KernelHooks:
    """Follows a kernel's cells, and serves the pod's requests from a thread, so that a busy kernel hears them."""

    def __init__(self, shell: Any, folder: Path, kernel_id: str) -> None:
        self._shell, self._folder, self._id, self._pid = shell, folder, kernel_id, os.getpid()
        self._given_key = os.environ.pop(KEY_VARIABLE, None)
        self._session = os.environ.get("JPY_SESSION_NAME")
        self.keeper = Keeper(shell, Store(os.environ))
        self._scratch = os.environ.get(SCRATCH_VARIABLE)
        self._is_a_restart = seen_before(folder, kernel_id) or bool(os.environ.pop(CLEAN_VARIABLE, None))
        self._is_open = self._is_stopping = self._is_released = self._has_shown_note = False
        self._saving = threading.Lock()
        self._running: list[int] = []  # the thread of each running cell
        self._rested_at = time.monotonic()

    def start(self) -> None:
        listener = socket.socket(socket.AF_UNIX)
        (address := self._folder / f"{self._pid}.sock").unlink(missing_ok=True)
        listener.bind(str(address))
        listener.listen()
        for event in ("pre_execute", "pre_run_cell", "post_execute"):
            self._shell.events.register(event, getattr(self, f"_{event}"))
        self._shell.register_magic_function(self._magic, magic_name="variables")
        self._shell.enable_tip = False  # IPython draws one from `random` whenever a client connects
        atexit.register(self._at_exit)
        threading.Thread(target=self._serve, args=(listener,), name="devpod-variables", daemon=True).start()

    def key(self) -> str | None:
        """The given key, or else the notebook's path. A console has none, nor has a notebook in scratch."""
        key = self._given_key or notebook_of(
            self._folder, self._id, self._shell.user_ns.get("__vsc_ipynb_file__"), self._session
        )
        return None if key and self._scratch and Path(key).is_relative_to(self._scratch) else key

    def _open(self) -> None:
        if not self._is_open and (key := self.key()):
            self._is_open = True
            self.keeper.open(key, is_clean=seen_before(self._folder, key) or self._is_a_restart)

    def _pre_execute(self) -> None:
        thread = threading.get_ident()
        is_within_a_cell = thread in self._running
        self._running.append(thread)
        while True:
            with contextlib.suppress(KeyboardInterrupt), self._saving:  # the cell would run all the same
                break
        if not self._is_stopping:
            self._open()
        while (
            self._is_stopping and not is_within_a_cell
        ):  # no further cell begins, and the pod ends the kernel
            with contextlib.suppress(KeyboardInterrupt):
                if thread in self._running:
                    self._running.remove(thread)
                threading.Event().wait()
        self.keeper.note_change()  # a widget's callback, too, comes this way

    def _pre_run_cell(self, info: Any = None) -> None:
        # Editors and extensions run cells of their own, whose output nobody sees.
        if self._is_open and not self._has_shown_note and getattr(info, "store_history", True):
            self._has_shown_note, self.keeper.unseen = True, []
            if self.keeper.note:
                self._shell.display_pub.publish({"text/plain": self.keeper.note})
        self._is_released = False
        self.keeper.surroundings.note_cell(getattr(info, "raw_cell", None) or "")

    def _post_execute(self) -> None:
        self.keeper.note_settings()
        with contextlib.suppress(ValueError):
            self._running.remove(threading.get_ident())
        self._rested_at = time.monotonic()

    def _magic(self, line: str) -> None:
        """Show or control the variables that are kept when the pod stops. `%variables help` lists the commands."""
        if not (key := self.key()):
            print("This kernel belongs to no notebook that outlives the pod, so its variables are not kept.")
            return
        try:
            print(self.keeper.command(key, line.split()))
        except OSError as error:
            print(f"That failed, and the earlier save is as it was: {error}", file=sys.stderr)

    def _at_exit(self) -> None:
        """A kernel that its user shuts down or restarts is not to come back."""
        if os.getpid() == self._pid and not (self._is_stopping or self._is_released) and self.keeper.base:
            self.keeper.base.mark(DISMISSED)

    def _serve(self, listener: socket.socket) -> None:
        while True:
            try:
                connection = listener.accept()[0]
            except OSError:  # out of descriptors, most likely
                time.sleep(1)
                continue
            with contextlib.suppress(OSError, ValueError), connection, connection.makefile("rb") as lines:
                request = json.loads(lines.readline())
                try:
                    answer = self._answer(request)
                except BaseException as error:
                    answer = {"error": getattr(error, "strerror", None) or describe_error(error)}
                connection.sendall(json.dumps({"key": self.key(), **answer}).encode() + b"\n")

    def _answer(self, request: dict[str, Any]) -> dict[str, Any]:
        self._given_key = request.get("key", self._given_key)
        keeper, key, do = self.keeper, self.key(), request["do"]
        self._is_stopping |= do == "final"
        if self._is_a_restart and not self._running:
            self._open()  # no cell has run since, and the next pod's kernel must be clean too
        if not key or keeper.store.is_off:
            why = "keeping variables is off" if key else "it belongs to no notebook"
            return {"key": None} | ({"error": why} if do in ("survey", "release") else {})
        if do == "final":
            return self._save_for_good(key, request["seconds"])
        with self._saving:
            if self._running:
                return {"error": BUSY}
            if do != "early" and ((could := keeper.survey()).unsaved or do == "survey"):
                return _report(could)
            if do == "release" and (others := keeper.store.crowded_out_by(key, could.size)):
                return {"error": f"they would take the room of those of {os.path.basename(others[0])}"}
            answer = self._save_at_rest(key, is_early=do == "early")
            self._is_released = do == "release" and not (answer.get("error") or answer["unsaved"])
        return answer

    def _save_at_rest(self, key: str, *, is_early: bool) -> dict[str, Any]:
        if saved := self._saved_already(key, may_repeat=not is_early):
            return saved
        if is_early and time.monotonic() - self._rested_at < REST_SECONDS:
            return {"error": BUSY}
        try:
            contents = self.keeper.save(key, give_up=lambda: bool(self._running))
        except Cancelled:
            return {"error": BUSY}
        return _report(contents) | {"evicted": self.keeper.store.prune()}

    def _save_for_good(self, key: str, seconds: float) -> dict[str, Any]:
        deadline = time.monotonic() + seconds * SHARE_FOR_WRITING
        if (interrupted := bool(self._running)) and not self._interrupt(seconds):
            return {"error": "its cell did not stop"}
        if saved := self._saved_already(key, may_repeat=True):
            return saved
        try:
            contents = self.keeper.save_in_time(
                key, interrupted=interrupted, give_up=lambda: time.monotonic() > deadline
            )
        except Cancelled:
            return {"error": "time ran out"}
        return _report(contents) | {"interrupted": interrupted, "evicted": self.keeper.store.prune()}

    def _saved_already(self, key: str, *, may_repeat: bool) -> dict[str, Any] | None:
        keeper, base = self.keeper, self.keeper.base
        if not (base and keeper.is_saved and base.folder.exists() and base.manifest["key"] == key):
            return None
        if may_repeat and (base.manifest.get("threads") or 0 < keeper.save_seconds < QUICK_SECONDS):
            return None
        return _report(base.contents)

    def _frames(self) -> list[Any]:
        frames, frame = [], sys._current_frames().get(threading.main_thread().ident or 0)
        while frame:
            frames.append(frame)
            frame = frame.f_back
        return frames

    def _interrupt(self, seconds: float) -> bool:
        """End the running cell, if it will. One with a checkpoint to write at SIGTERM gets half the time for that."""
        started, next_at, passed = time.monotonic(), 0.0, 0.0
        if callable(signal.getsignal(signal.SIGTERM)):
            os.kill(self._pid, signal.SIGTERM)
            next_at = seconds / 2
        # A program that the cell runs gets its own SIGTERM from the pod, and an interrupt would kill it.
        elif any(
            str(each.f_globals.get("__name__")).startswith(WAITS_FOR_A_PROGRAM) for each in self._frames()
        ):
            next_at = seconds * 0.8
        while self._running and (passed := time.monotonic() - started) < seconds:
            if passed >= next_at:
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
                # The cell may be writing a checkpoint in `except KeyboardInterrupt`.
                next_at = passed + max(INTERRUPT_SECONDS, seconds / 2)
            time.sleep(POLL_SECONDS)
        return passed < seconds


def notebook_of(folder: Path, kernel_id: str, *guesses: object) -> str | None:
    """The real path of a kernel's notebook: the one that Jupyter lists, or else the first guess that is one."""
    listed = None
    with contextlib.suppress(OSError, ValueError):
        listed = json.loads((folder / NOTEBOOKS).read_bytes()).get(kernel_id)
    for path in (listed, *guesses):
        if isinstance(path, str) and path.endswith(".ipynb") and os.path.isfile(path):
            return os.path.realpath(path)
    return None


def seen_before(folder: Path, name: str) -> bool:
    """Whether an earlier kernel of this pod had this id or key."""
    try:
        (folder / f"{digest(name)}.seen").touch(exist_ok=False)
    except OSError as error:
        return isinstance(error, FileExistsError)
    return False


def _report(contents: Contents) -> dict[str, Any]:
    saved = [name for name in contents.names if name != LIBRARY_STATES]
    return {"saved": saved, "unsaved": contents.unsaved, "bytes": contents.size, "interrupted": False}


def attach(shell: Any, folder: str) -> None:
    """Keep this kernel's variables."""
    connection_file = sys.modules["ipykernel.kernelapp"].IPKernelApp.instance().connection_file
    KernelHooks(shell, Path(folder), Path(connection_file).stem.removeprefix("kernel-")).start()
