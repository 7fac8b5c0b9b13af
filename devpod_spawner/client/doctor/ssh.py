"""Whether OpenSSH is there, reads its config, and logs in to a running pod."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..errors import DevPodError, cause_of
from ..models.doctor import Finding
from ..names import command_for, host_of
from ..programs import capture, openssh
from ..ssh import include as ssh_include
from ..ssh import setup as ssh_setup
from ..ssh.config import Access, render
from ..transport.hub import Hub
from .findings import Check

SSH = Check("ssh")

# The first version that has Include.
_OLDEST = (7, 3)
_SECONDS = 45
# An exit code of 0 does not show that a command ran.
_PROOF = "devpod-ran-this"
_WRITE_AGAIN = "Run: devpodctl ssh-config"


def check_ssh(hub: Hub | None, pod: str | None, keys: list[str]) -> list[Finding]:
    """Check ssh. `hub` has a login that works, `pod` takes WebSockets, and `keys` need no passphrase."""
    try:
        return _check(hub, pod, keys)
    except DevPodError as error:
        return [SSH.failed(error, _WRITE_AGAIN)]
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = cause_of(error) if isinstance(error, OSError) else f"no answer in {_SECONDS} s"
        return [SSH.fault("ssh_failed", f"ssh could not be tried: {cause}.", "See why with: ssh -v devpod")]


def _check(hub: Hub | None, pod: str | None, keys: list[str]) -> list[Finding]:
    for program in ("ssh", "scp", "ssh-keygen"):
        openssh(program)
    version = re.search(
        r"OpenSSH_(?:for_Windows_)?(\d+)\.(\d+)", capture("ssh", "-V", timeout=_SECONDS).stderr
    )
    if not version or (int(version[1]), int(version[2])) < _OLDEST:
        message = f"{openssh('ssh')} is not OpenSSH {_OLDEST[0]}.{_OLDEST[1]} or later."
        return [
            SSH.fault("old_openssh", message, "Install a current OpenSSH client, and put it first on PATH.")
        ]
    access = ssh_setup.fetch_access(hub) if hub else None
    findings = list(_check_config(hub, access))
    done = [f"OpenSSH {version[1]}.{version[2]} is installed"]
    if hub and access and pod and keys and hub.login.source != "pod":
        findings += _log_in(hub, access, pod, keys)
        done.append(f"logs in to pod {pod}")
    plain = "is set up" if ssh_setup.is_installed() else "needs: devpodctl ssh-config"
    return findings or [SSH.ok(f"{' and '.join(done)}. Plain `ssh devpod` {plain}")]


def _check_config(hub: Hub | None, access: Access | None) -> Iterator[Finding]:
    """Check the user's own config, which plain `ssh devpod` and editors read, and `devpodctl ssh` does not."""
    path = ssh_include.user_config_path()
    if not os.path.exists(ssh_setup.included_config_path()):
        return
    if not ssh_setup.is_installed():
        message = f"{path} does not include devpodctl's config before its Host lines, so `ssh devpod` and editors fail."
        yield SSH.warning("not_included", message, _WRITE_AGAIN)
        return
    if sys.platform != "win32" and os.stat(path).st_mode & 0o002:
        message = f"ssh refuses to run, because others on this machine can write to {path}."
        yield SSH.fault("config_exposed", message, f"Run: chmod 600 {shlex.quote(path)}")
    resolved = capture("ssh", "-G", "-F", path, "devpod", timeout=_SECONDS)
    if resolved.returncode:
        said = " ".join(resolved.stderr.splitlines()[:1])
        yield SSH.fault(
            "bad_ssh_config", f"ssh cannot read its config: {said}", "Correct or remove that line."
        )
        return
    settings = [line.partition(" ")[::2] for line in resolved.stdout.splitlines()]
    if " proxy --hub " not in dict(settings).get("proxycommand", ""):
        message = (
            f"A ProxyCommand or ProxyJump in {path} wins over devpodctl's, so `ssh devpod` and editors fail."
        )
        yield SSH.fault("ssh_config_overridden", message, "Move the Include to the top of that file.")
    elif stale := _what_is_stale(settings, hub, access):
        yield SSH.fault("stale_ssh_config", f"`ssh devpod` and editors will fail: {stale}.", _WRITE_AGAIN)


def _what_is_stale(settings: list[tuple[str, str]], hub: Hub | None, access: Access | None) -> str | None:
    value = dict(settings)
    proxy = shlex.split(value["proxycommand"].replace("%%", "%"))
    if not shutil.which(proxy[0]):
        return f"they run {proxy[0]}, which is gone"
    if not any(
        os.path.exists(os.path.expanduser(path.replace("%%", "%")))
        for name, path in settings
        if name == "identityfile"
    ):
        return "the key that they use is gone"
    if not (hub and access):
        return None
    if hub.login.url not in proxy or value.get("hostkeyalias", "").lower() != access.host_key_alias.lower():
        return "they lead to another hub or another user than this login's"
    with suppress(OSError):
        if Path(value.get("userknownhostsfile", "")).read_text(errors="replace") == access.known_hosts():
            return None
    return "the host key that they expect is not that of your pods"


def _log_in(hub: Hub, access: Access, pod: str, keys: list[str]) -> Iterator[Finding]:
    """Run a command in the pod, with a temporary config so that the saved one stays as it is."""
    with tempfile.TemporaryDirectory(prefix="devpod-") as folder:
        config, known_hosts = Path(folder, "ssh_config"), Path(folder, "known_hosts")
        known_hosts.write_text(access.known_hosts())
        text = render(
            access, ssh_setup.proxy_command(hub), str(known_hosts), keys, windows=sys.platform == "win32"
        )
        config.write_bytes(os.fsencode(text))
        arguments = ("-F", str(config), "-o", "BatchMode=yes", "--", host_of(pod), f"echo {_PROOF}")
        done = capture("ssh", *arguments, timeout=_SECONDS, env=ssh_setup.environment(hub))
    if done.returncode or _PROOF not in done.stdout:
        said = " ".join(done.stderr.split())[-300:] or f"it printed nothing, with exit code {done.returncode}"
        yield SSH.fault(
            "login_failed",
            f"ssh cannot run a command in pod {pod}: {said}",
            "From a JupyterLab terminal, check that your shell's startup files, such as ~/.bashrc and ~/.zshenv, "
            "do not end or replace a shell that has no terminal. Otherwise restart the "
            f"pod: {command_for('down', pod)}, then {command_for('up', pod)} --again",
        )
