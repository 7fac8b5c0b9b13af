"""One connection to the pod's end of a sync, and the choice of what to send over it."""

import contextlib
import os
import stat
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from ...agent.common.archives import Item, pack
from ...agent.sync.protocol import FOLDER, GREETING, Channel, Doubt, fingerprint, stamp
from ..errors import DevPodError, cause_of
from ..jobs.code_files import MAX_FILES, CodeFiles
from ..models.sync import Synced

# Some file systems count time in steps this long, so a file may change again within one and keep its stamp.
SETTLING_NS = 2 * 10**9
_ADVICE = "List what the pod does not need in .devpodignore, and copy data with `devpodctl cp`."
_USAGE_ERROR, _SSH_ERROR = 2, 255


def checked_folder(folder: Path) -> Path:
    if not (folder := folder.resolve()).is_dir():
        raise DevPodError(f"{folder} is not a folder.", "bad_usage")
    if Path.home().resolve().is_relative_to(folder):
        raise DevPodError(
            "Your whole home folder is not synced. Go to a project's folder first.", "bad_usage"
        )
    return folder


def scan(folder: Path) -> CodeFiles:
    try:
        return CodeFiles(folder)
    except OSError as error:
        raise _unreadable(error, folder) from error
    except DevPodError as error:
        if error.reason != "snapshot_too_large":
            raise
        message = f"{folder} holds over {MAX_FILES:,} files, too many to sync. {_ADVICE}"
        raise DevPodError(message, "sync_too_large") from None


def is_settled(status: os.stat_result, files: CodeFiles) -> bool:
    """Whether a later change of this entry is sure to change its stamp."""
    return stat.S_ISDIR(status.st_mode) or status.st_ctime_ns + SETTLING_NS < files.began_ns


def judge(here: str, doubt: Doubt, *, overwrite: bool) -> str:
    """What to do with an entry that has this fingerprint here: `same`, `send`, `keep` or `conflict`."""
    if here == doubt.in_pod:
        return "same"
    if overwrite or doubt.in_pod in (None, doubt.last_synced):
        return "send"
    return "keep" if here == doubt.last_synced else "conflict"


class Session:
    """Runs rounds with the program that `command` starts in the pod."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=self._errors, env=environment
        )
        assert self._process.stdin
        assert self._process.stdout
        self._incoming, self._outgoing = self._process.stdout, self._process.stdin
        self._channel = Channel(self._incoming, self._outgoing)
        self._destination = ""

    @property
    def is_open(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._outgoing.close()
        self._process.terminate()
        self._process.wait()
        self._incoming.close()
        self._errors.close()

    def sync(self, files: CodeFiles, *, overwrite: bool = False) -> Synced:
        try:
            return self._round(files, overwrite)
        except (EOFError, BrokenPipeError):
            raise self._failure() from None
        except OSError as error:
            raise _unreadable(error, files.root) from error

    def _round(self, files: CodeFiles, overwrite: bool) -> Synced:
        channel = self._channel
        listing = {name: stamp(status) * is_settled(status, files) for name, _, status, _ in files.entries}
        if not self._destination:
            # A shell's startup file may print first.
            if not any(line.endswith(GREETING) for line in self._incoming):
                raise EOFError
            self._destination = channel.receive()
        channel.send(listing)
        names: dict[str, list[str]] = {"same": [], "send": [], "keep": [], "conflict": []}
        for name, verdict in _verdicts(files.root, channel.receive(), overwrite):
            names[verdict].append(name)
        channel.send(names["same"])
        pack((Item(name, f"{files.root}/{name}") for name in names["send"]), channel, missing_ok=True)
        channel.end_message()
        report = channel.receive()
        return Synced(
            self._destination,
            report["sent"],
            sorted(report["removed"]),
            sorted(report["kept"] + names["keep"]),
            sorted(report["conflicts"] + names["conflict"]),
            files.missed(),
        )

    def _failure(self) -> DevPodError:
        code = self._process.wait()
        self._errors.seek(0)
        said = self._errors.read().decode(errors="replace").strip().splitlines() or [f"exit code {code}"]
        if code == _USAGE_ERROR and "usage: devpod-agent" in said[-1]:
            return DevPodError(
                "This pod was started before the hub had sync. Stop it and start it again.", "old_pod"
            )
        if code == _SSH_ERROR or not 0 < code < 128:
            return DevPodError(
                f"The connection ended during the sync. Run it again. {said[-1]}", "ssh_failed"
            )
        return DevPodError(
            f"The sync did not finish in the pod: {said[-1]}. Mend that, and run it again.", "sync_failed"
        )


def _verdicts(root: Path, doubts: dict[str, list[str | None]], overwrite: bool) -> Iterator[tuple[str, str]]:
    """Judge each entry. What is inside a folder that the pod has as a link or a file goes with that folder."""
    held_back: set[str] = set()
    for name, (in_pod, last_synced) in doubts.items():
        if held_back and not held_back.isdisjoint(map(str, PurePosixPath(name).parents)):
            continue
        with contextlib.suppress(FileNotFoundError):  # it went after the scan
            here = fingerprint(f"{root}/{name}") if in_pod else ""
            verdict = judge(here, Doubt(in_pod, last_synced), overwrite=overwrite)
            if here == FOLDER and verdict in ("keep", "conflict"):
                held_back.add(name)
                verdict = "conflict"  # since edits inside it would not arrive
            yield name, verdict


def _unreadable(error: OSError, folder: Path) -> DevPodError:
    # The packer gives no number when a file has shrunk under it.
    if error.errno is None or (isinstance(error, FileNotFoundError) and folder.is_dir()):
        return DevPodError(f"A file in {folder} changed while it was read. Run it again.", "folder_changed")
    return DevPodError(f"Cannot sync {error.filename or folder}: {cause_of(error)}. {_ADVICE}", "local_file")
