"""Assembles, while the sshd image is built, what the sidecar later copies into every pod.

    python fill_payload.py FOLDER

FOLDER already holds the scripts of images/sshd/payload.
"""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.init.sshd import PRELOAD_VARIABLE

SSHD = Path("/usr/sbin/sshd")
# What sshd starts for a connection, from OpenSSH 9.8 and 10.0 on, and the settings that say where they are.
SSHD_PARTS = {
    Path("/usr/lib/openssh/sshd-session"): "SshdSessionPath",
    Path("/usr/lib/openssh/sshd-auth"): "SshdAuthPath",
}
SETPRIV = Path("/usr/bin/setpriv")  # for libexec/capable
# For images that lack them. They come last on PATH.
TOOLS = {"rsync": "", "scp": "-S ssh ", "ssh": "", "ssh-add": "", "ssh-keygen": ""}


def add_agent(payload: Path) -> None:
    agent = Path(paths.__file__).parents[1]
    package = payload / "agent" / "devpod_spawner"
    shutil.copytree(agent, package / "agent", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "__init__.py").touch()
    (package / "core").mkdir()
    for name in ("core/__init__.py", "core/durations.py"):
        shutil.copy(agent.parent / name, package / name)
    shutil.copy(agent / "__main__.py", payload / "agent")


def add_native_programs(payload: Path) -> None:
    """Copy programs with their loader and libraries, so that they run on any image."""
    lib = payload / "lib"
    lib.mkdir(exist_ok=True)
    nss_wrapper = Path(f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/libnss_wrapper.so")
    parts = [part for part in SSHD_PARTS if part.exists()]
    programs = [SSHD, *parts, SETPRIV, nss_wrapper, *(Path("/usr/bin", tool) for tool in TOOLS)]
    linked = subprocess.check_output(["ldd", *programs], text=True)
    libraries = {Path(found) for found in re.findall(r"(/\S+) \(0x", linked)}
    for file in (*programs, *libraries):
        shutil.copy(file, lib / ("ld.so" if file.name.startswith("ld-") else file.name))
    for tool, options in TOOLS.items():
        script = f'#!/bin/sh\nexec {paths.LIBEXEC}/bundled {tool} {options}"$@"\n'
        replace_file(payload / "bin" / tool, script, 0o755)
    for part in parts:
        replace_file(payload / "libexec" / part.name, _sshd_part_script(part.name), 0o755)
    with (payload / "etc" / "sshd_config").open("a") as config:
        config.writelines(f"{SSHD_PARTS[part]} {paths.LIBEXEC / part.name}\n" for part in parts)


def _sshd_part_script(name: str) -> str:
    """sshd starts its parts by their paths, which would run them on the image's loader and libraries."""
    loader = f'{paths.LIB}/ld.so --library-path {paths.LIB} --preload "${PRELOAD_VARIABLE}"'
    return f'#!/bin/sh\nexec {loader} {paths.LIB / name} "$@"\n'


if __name__ == "__main__":
    add_agent(Path(sys.argv[1]))
    add_native_programs(Path(sys.argv[1]))
