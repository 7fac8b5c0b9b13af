"""Copying one disk onto another, and proving that the copy is whole.

rsync runs until a pass goes by in which nothing changed, so the copy is the disk as it was at one moment.
"""

import contextlib
import errno
import hashlib
import json
import os
import re
import stat
import subprocess
import tempfile
import time
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Executor, ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

from devpod_spawner.agent.common.report import CannotStart, explain_exit
from devpod_spawner.agent.storage.large_files import copy_large_files
from devpod_spawner.agent.storage.tree_survey import LARGE_BYTES, LEFT_OUT, Survey, file_digest, survey, walk

# A busy source gets both this many passes and this long to fall quiet.
MIN_PASSES = 5
MIN_SECONDS = 20

_RSYNC = (
    *("rsync", "--archive", "--no-devices", "--hard-links", "--sparse", "--acls", "--xattrs"),
    *("--numeric-ids", "--delete", "--modify-window=-1", f"--exclude=/{LEFT_OUT.decode()}"),
)
# Some files or attributes were not copied. The comparison decides whether that matters.
_PARTIAL = (23, 24)
# Reading from the disk itself is mostly waiting, so there are more than a small node has cores.
_READERS = 4
_FILES_IN_A_BATCH = 200

_Entry = tuple[bytes, os.stat_result]
_Digest = bytes | OSError


class CopyFailed(CannotStart):
    """The copy is not whole, and its target must not be used."""


class Copied(NamedTuple):
    """What a verified copy holds."""

    checksum: str
    """A digest of names and contents. Not of modes, which the kubelet changes when a user's group has changed."""
    used_bytes: int


def run_copy(environment: Mapping[str, str]) -> int:
    """Copy the disk, with the result as the container's last message. With no source, mounting was all."""
    target = environment["DEVPOD_COPY_TO"]
    if source := environment.get("DEVPOD_COPY_FROM"):
        if os.getuid() == 0 and not _root_has_rights(target):
            uid, gid = map(int, environment["DEVPOD_COPY_USER"].split(":"))
            os.setgid(gid)
            os.setuid(uid)
        explain_exit(json.dumps(copy_tree(os.fsencode(source), os.fsencode(target))._asdict()))
    return 0


def _root_has_rights(folder: str) -> bool:
    """Whether root is root on this disk. An NFS server may take it for nobody, who reads less than the user."""
    with contextlib.suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
        return os.fstat(file.fileno()).st_uid == 0
    return False


def copy_tree(source: bytes, target: bytes, timeout: float = MIN_SECONDS) -> Copied:
    try:
        return _copy_when_quiet(source, target, timeout)
    except OSError as error:
        name = os.fsencode(error.filename or "").removeprefix(source).removeprefix(target)
        raise CopyFailed(f"{_shown(name)} cannot be read: {error.strerror}.") from None


def _copy_when_quiet(source: bytes, target: bytes, timeout: float) -> Copied:
    deadline, passes, difference = time.monotonic() + timeout, 0, None
    while passes < MIN_PASSES or time.monotonic() < deadline:
        passes += 1
        before = _survey_if_still(source)
        copy_large_files(source, target, before.large_files if before else [])
        # After a difference, sizes and times are not to be trusted.
        complaint = _sync(source, target, by_content=difference is not None)
        if before is None or before != _survey_if_still(source):
            time.sleep(0.2)
            continue
        verdict = _verify(source, target, before)
        if isinstance(verdict, Copied):
            return verdict
        if difference:
            raise CopyFailed(complaint or verdict)
        difference = verdict
    raise CopyFailed(
        f"The disk kept changing during {passes} passes{_last_changed(source)}. "
        "Stop what writes to it, and try again."
    )


def _survey_if_still(root: bytes) -> Survey | None:
    try:
        return survey(root)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.EINVAL, errno.ESTALE):
            return None
        raise


def _sync(source: bytes, target: bytes, *, by_content: bool) -> str | None:
    """Run rsync once. Returns what it says of the first file that it left out."""
    command: list[str | bytes] = [*_RSYNC, *["--checksum"] * by_content, source + b"/", target + b"/"]
    with tempfile.TemporaryFile() as errors:
        code = subprocess.run(
            command, stdout=subprocess.DEVNULL, stderr=errors, env=_plain_environment()
        ).returncode
        errors.seek(0)
        said = errors.read(2**20).replace(source + b"/", b"/").replace(target + b"/", b"/")
    if re.search(rb"No space left on device \(28\)|Disk quota exceeded \(122\)", said):
        raise CopyFailed("The new disk filled up before the copy was complete.")
    lines = said.decode(errors="replace").splitlines()
    # The top folder belongs to the cluster, which may not let its mode or time be set.
    about_files = (re.sub(r"^rsync: (\[\w+\] )?", "", line) for line in lines if '"/."' not in line)
    complaint = next((line[:300] for line in about_files if not line.startswith("rsync error")), None)
    if code and code not in _PARTIAL:
        raise CopyFailed(f"rsync ended with code {code}: {complaint or 'it gave no cause'}.")
    return complaint and f"Not every file could be copied: {complaint}."


def _plain_environment() -> dict[str, str]:
    return {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}


def _verify(source: bytes, target: bytes, quiet: Survey) -> Copied | str:
    """Read the copy back. If it is not whole, says what differs."""
    if subprocess.run(["sync", "--file-system", os.fsdecode(target)], env=_plain_environment()).returncode:
        raise CopyFailed("The copy could not be written out to the new disk.")
    if survey(target).listing != quiet.listing:
        return "The copy's names, modes, times or links differ from the disk's."
    checksum, used = hashlib.sha256(), 0.0
    with ThreadPoolExecutor(_READERS) as readers:
        for path, status, original, content in _read_both(source, target, readers):
            if isinstance(content, OSError):
                raise content
            if stat.S_ISLNK(status.st_mode):
                content = os.readlink(os.path.join(target, path))
            elif original != content and not _has_changed(os.path.join(source, path), quiet.last_change_ns):
                return f"The copy of {_shown(b'/' + path)} differs from the original."
            checksum.update(repr((path, stat.S_IFMT(status.st_mode), content)).encode())
            used += status.st_blocks * 512 / (1 if stat.S_ISDIR(status.st_mode) else status.st_nlink)
    return Copied(checksum.hexdigest(), round(used))


def _read_both(
    source: bytes, target: bytes, readers: Executor
) -> Iterator[tuple[bytes, os.stat_result, _Digest, _Digest]]:
    """Walk the copy, and add the digests of each file on the disk and in the copy. The readers work ahead."""
    batches = (
        (batch, readers.submit(_digests, source, files), readers.submit(_digests, target, files))
        for batch in _batches(walk(target))
        for files in [[path if stat.S_ISREG(status.st_mode) else None for path, status in batch]]
    )
    ahead = deque(islice(batches, 2 * _READERS))
    while ahead:
        batch, originals, copies = ahead.popleft()
        ahead.extend(islice(batches, 1))
        for entry, original, copy in zip(batch, originals.result(), copies.result(), strict=True):
            yield *entry, original, copy


def _batches(entries: Iterable[_Entry]) -> Iterator[list[_Entry]]:
    batch, size = [], 0
    for entry in entries:
        batch.append(entry)
        size += entry[1].st_size
        if len(batch) == _FILES_IN_A_BATCH or size >= LARGE_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _digests(root: bytes, files: Iterable[bytes | None]) -> list[_Digest]:
    found: list[_Digest] = []
    for path in files:
        try:
            found.append(file_digest(root + b"/" + path) if path else b"")
        except OSError as error:
            found.append(error)
    return found


def _has_changed(original: bytes, last_change_ns: int) -> bool:
    """Whether the original has changed since it was copied, so that there is nothing left to compare with."""
    try:
        return os.lstat(original).st_ctime_ns > last_change_ns
    except (FileNotFoundError, NotADirectoryError):
        return True


def _last_changed(root: bytes) -> str:
    with contextlib.suppress(OSError, ValueError):
        path, _ = max(walk(root), key=lambda entry: entry[1].st_ctime_ns)
        return f", last in {_shown(b'/' + path)}"
    return ""


def _shown(path: bytes) -> str:
    return repr(path.decode(errors="replace")[-200:] or "/")
