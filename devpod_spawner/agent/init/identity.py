"""Giving the pod's uid a name and a home without a writable /etc/passwd."""

import grp
import os
import pwd
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.report import log

LOGIN_NAME = "dev"
NSS_WRAPPER = paths.LIB / "libnss_wrapper.so"
OPENSSH_TOOLS = ("ssh", "ssh-add", "ssh-keygen")
SHIMS = paths.RUN / "bin"


def image_account() -> pwd.struct_passwd | None:
    try:
        return pwd.getpwuid(os.getuid())
    except KeyError:
        return None


def set_up_identity(environment: dict[str, str]) -> None:
    """Add to `environment` what `whoami` and outgoing `ssh` need on this image, and no more."""
    account = image_account()
    name = account.pw_name if account else LOGIN_NAME
    environment["USER"] = environment["LOGNAME"] = name
    _write_databases(name, environment["HOME"], environment["SHELL"])
    if account and account.pw_dir == environment["HOME"]:
        return
    wrapped = _wrapper_variables(environment)
    loads = _loads(environment | wrapped)
    if loads and not account:
        environment.update(wrapped)
        return
    if not account:
        log(f"uid {os.getuid()} stays nameless: that takes glibc 2.34 or later, or a passwd entry")
    # OpenSSH finds ~/.ssh through passwd, not HOME. Other programs need no correction.
    for tool in OPENSSH_TOOLS:
        _write_shim(tool, environment["PATH"], wrapped if loads else None)
    environment["PATH"] = f"{SHIMS}:{environment['PATH']}"


def _write_databases(name: str, home: str, shell: str) -> None:
    others = [user for user in pwd.getpwall() if user.pw_uid != os.getuid() and user.pw_name != name]
    users = [
        f"{user.pw_name}:x:{user.pw_uid}:{user.pw_gid}::{user.pw_dir}:{user.pw_shell}\n" for user in others
    ]
    own = f"{name}:x:{os.getuid()}:{os.getgid()}::{home}:{shell}\n"
    replace_file(paths.RUN / "passwd", own + "".join(users))

    known = grp.getgrall()
    groups = [f"{group.gr_name}:x:{group.gr_gid}:{','.join(group.gr_mem)}\n" for group in known]
    for gid in {os.getgid(), *os.getgroups()} - {group.gr_gid for group in known}:
        groups.append(f"group{gid}:x:{gid}:\n")
    replace_file(paths.RUN / "group", "".join(groups))


def _wrapper_variables(environment: dict[str, str]) -> dict[str, str]:
    return {
        "LD_PRELOAD": f"{environment.get('LD_PRELOAD', '')} {NSS_WRAPPER}".lstrip(),
        "NSS_WRAPPER_PASSWD": str(paths.RUN / "passwd"),
        "NSS_WRAPPER_GROUP": str(paths.RUN / "group"),
        # Deep binding breaks programs that bring their own malloc.
        "NSS_WRAPPER_DISABLE_DEEPBIND": "1",
    }


def _loads(environment: dict[str, str]) -> bool:
    check = "import os, pwd; assert pwd.getpwuid(os.getuid()).pw_dir == os.environ['HOME']"
    probe = subprocess.run([sys.executable, "-I", "-S", "-c", check], env=environment, capture_output=True)
    return probe.returncode == 0


def _write_shim(tool: str, search_path: str, wrapped: dict[str, str] | None) -> None:
    program = shutil.which(tool, path=search_path)
    if wrapped and program and Path(program).parent != paths.BIN:
        command = ["env", *(f"{name}={value}" for name, value in wrapped.items()), program]
    else:
        command = [str(paths.BIN / tool)]
    replace_file(SHIMS / tool, f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n', 0o755)
