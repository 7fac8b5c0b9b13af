"""Pods that the operator has given root or sudo. Both start as root; core.manifests.privileges says so."""

import contextlib
import os
import shutil
import stat
import sys
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.disks import mount_table
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.processes import container_environment
from devpod_spawner.agent.common.report import CannotStart
from devpod_spawner.agent.init.identity import LOGIN_NAME

SUDO = "DEVPOD_SUDO"
USERS_UID = "DEVPOD_UID"
# Not in a volume, which a node may mount nosuid.
SETUID_PROGRAM = Path("/usr/local/libexec/devpod-setpriv")
GROUP_WRITABLE = 0o002
CHOWN_SECONDS = 3

PR_SET_KEEPCAPS, PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE = 8, 47, 2
CAPABILITY_VERSION = 0x20080522
# Those that make root what it is. Any other was granted for its own sake, as for profiling.
ROOTS_CAPABILITIES = 0xA80425FB


def is_granted_root(environment: Mapping[str, str]) -> bool:
    return os.getuid() == 0 and USERS_UID in environment


def drop_root() -> None:
    """Set up sudo, and start again as the user. Returns if the pod has no sudo, or the image has dropped root."""
    if SUDO not in os.environ or not is_granted_root(os.environ):
        return
    environment = container_environment()  # while /proc/self can be read
    uid = int(os.environ[USERS_UID])
    try:
        _add_account(uid, os.getgid(), os.environ.get("HOME", "/tmp"))
        _allow_sudo(uid)
    except OSError as error:
        raise CannotStart(
            f"sudo cannot be set up in this image: {error.filename}: {error.strerror}. "
            "It needs a root file system that can be written; tell your administrator."
        ) from error
    for stream in (1, 2):  # so that /dev/stdout can be opened
        with contextlib.suppress(OSError):
            os.fchown(stream, uid, -1)
    _become(uid)
    # Until it starts a program, a process that has changed its uid cannot read its own /proc.
    try:
        os.execve(sys.executable, sys.orig_argv, environment)
    except PermissionError as error:
        raise CannotStart(
            f"This image expects root: uid {uid} cannot run its Python, {sys.executable}. "
            "Choose another, or ask your administrator to let it run as root."
        ) from error


def _add_account(uid: int, gid: int, home: str) -> None:
    """Add the user to /etc/passwd and its like, since sudo ignores LD_PRELOAD."""
    users, groups = _rows("/etc/passwd"), _rows("/etc/group")
    if str(gid) not in {row[2] for row in groups}:
        _append("/etc/group", f"group{gid}:x:{gid}:")
    name = next((row[0] for row in users if row[2] == str(uid)), None)
    if not name:
        name = f"{LOGIN_NAME}{uid}" if LOGIN_NAME in {row[0] for row in users} else LOGIN_NAME
        _append("/etc/passwd", f"{name}:x:{uid}:{gid}::{home}:/bin/sh")
    if name not in {row[0] for row in _rows("/etc/shadow")}:
        _append("/etc/shadow", f"{name}:*:::::::")


def _rows(file: str) -> list[list[str]]:
    with contextlib.suppress(FileNotFoundError):
        return [
            line.split(":")
            for line in os.fsdecode(Path(file).read_bytes()).splitlines()
            if line.count(":") > 2
        ]
    return []


def _append(file: str, line: str) -> None:
    with open(file, "ab+") as opened:
        opened.seek(0)
        gap = "" if opened.read()[-1:] in (b"", b"\n") else "\n"
        opened.write(os.fsencode(f"{gap}{line}\n"))


def _allow_sudo(uid: int) -> None:
    # Also where there is no sudo yet, since the user may install it. Without secure_path,
    # `sudo pip` is the image's pip.
    rules = f"Defaults:#{uid} !secure_path, !fqdn\n#{uid} ALL=(ALL:ALL) NOPASSWD: ALL\n"
    replace_file(Path("/etc/sudoers.d/zz-devpod"), rules, 0o440)
    os.chown("/etc/sudoers.d/zz-devpod", 0, 0)
    if not shutil.which("sudo") and (setpriv := shutil.which("setpriv", path="/usr/bin:/bin")):
        replace_file(SETUID_PROGRAM, Path(setpriv).read_bytes())
        SETUID_PROGRAM.chmod(0o4755)
        replace_file(paths.BIN / "sudo", (paths.LIBEXEC / "sudo").read_bytes(), 0o755)


def _become(uid: int) -> None:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    if not (kept := int(status["CapPrm"], 16) & ~ROOTS_CAPABILITIES):
        os.setuid(uid)
        return
    import ctypes

    libc = ctypes.CDLL(None)
    libc.prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0)
    os.setuid(uid)
    # Effective, permitted and inheritable, for the lower and then the upper 32.
    sets = (ctypes.c_uint32 * 6)(*[kept & 0xFFFFFFFF] * 3, *[kept >> 32] * 3)
    libc.capset((ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0), sets)
    for number in range(kept.bit_length()):
        if kept >> number & 1:
            libc.prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, number, 0, 0)


def share_roots_files(environment: Mapping[str, str]) -> None:
    """Make root's new files writable by the group: the user's other pods mount the same disks, and may not be root."""
    if is_granted_root(environment):
        os.umask(GROUP_WRITABLE)


def chown_to_user(folder: Path, environment: Mapping[str, str]) -> None:
    """Make root's files the user's, for as long as a stop can wait. The nearest come first."""
    if not is_granted_root(environment):
        return
    uid, deadline = int(environment[USERS_UID]), time.monotonic() + CHOWN_SECONDS
    # A disk that is mounted inside this one may be other people's too.
    mounts = mount_table().keys()
    waiting = deque([str(folder)])
    while waiting and time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            status = os.lstat(path := waiting.popleft())
            if status.st_uid == 0:
                os.lchown(path, uid, -1)
            if stat.S_ISDIR(status.st_mode):
                waiting += {os.path.join(path, name) for name in os.listdir(path)} - mounts
