"""The programs that the client runs, itself among them."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig

from .errors import DevPodError


def openssh(name: str) -> str:
    if path := shutil.which(name):
        return path
    where = "Settings > Optional features" if sys.platform == "win32" else "your package manager"
    raise DevPodError(f"`{name}` is not on PATH. Install the OpenSSH client from {where}.", "no_openssh")


def capture(
    program: str, *arguments: str, timeout: float | None = None, env: dict[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run one of OpenSSH's programs with no input, and return what it printed."""
    done = subprocess.run(
        [openssh(program), *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=timeout,
        env=env,
        check=False,
    )
    stdout, stderr = (output.decode(errors="replace") for output in (done.stdout, done.stderr))
    return subprocess.CompletedProcess(done.args, done.returncode, stdout, stderr)


def scp_options() -> list[str]:
    """The options that make scp before 9.0 use SFTP, where no remote shell reads the paths."""
    return ["-s"] if re.search(r"OpenSSH_(for_Windows_)?8\.[7-9]", capture("ssh", "-V").stderr) else []


def scp_uses_a_shell() -> bool:
    """Whether this is OpenSSH before 8.7, whose scp has the remote shell read its paths."""
    return bool(re.search(r"OpenSSH_(for_Windows_)?([1-7]\.|8\.[0-6])", capture("ssh", "-V").stderr))


def own_command() -> list[str]:
    """How to run this devpodctl from any folder, with any PATH."""
    if bundle := getattr(__spec__.loader, "archive", None):
        return [sys.executable, "-I", os.path.abspath(bundle)]
    # Links are kept: pipx's and uv's outlive an upgrade, and what they point to may not.
    started_as = sys.argv[0] if sys.argv else ""
    scripts = [started_as] if os.path.basename(started_as) in ("devpodctl", "devpodctl.exe") else []
    for scheme in (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user")):
        scripts.append(os.path.join(sysconfig.get_path("scripts", scheme), "devpodctl"))
    for script in scripts:
        if sys.platform == "win32" and not script.endswith(".exe"):
            script += ".exe"
        if os.path.isfile(script):
            return [os.path.abspath(script)]
    return [sys.executable, "-m", "devpod_spawner.client"]
