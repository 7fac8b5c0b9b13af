"""Whether this machine has an SSH key that the hub knows and that ssh will use."""

import shlex
import subprocess

from ..errors import DevPodError
from ..models.doctor import Finding
from ..programs import capture
from ..ssh import keyfiles
from ..transport.hub import Hub
from .findings import Check

KEYS = Check("keys")


def check_keys(hub: Hub) -> tuple[list[Finding], list[str]]:
    """Check the SSH keys. Also returns the key files that log in with no passphrase and no touch."""
    try:
        registered = [key["key"] for key in hub.call("GET", "keys")]
        identities = keyfiles.find_identities(registered)
    except DevPodError as error:
        return [KEYS.failed(error, "Try again. If it lasts, tell the hub's operator.")], []
    if not identities:
        return [_none_here(hub, len(registered))], []

    # ssh-keygen refuses a file for the same causes as ssh does. A .pub file stands for a key in the agent.
    said = {path: _try_to_load(path) for path in identities if not path.endswith(".pub")}
    usable = [path for path, text in said.items() if text.startswith(("ssh-", "ecdsa-"))]
    if exposed := [path for path, text in said.items() if "bad permissions" in text]:
        problem = KEYS.fault if len(exposed) == len(identities) else KEYS.warning
        message = f"ssh ignores {', '.join(exposed)}, because others on this machine can read it."
        return [problem("key_exposed", message, f"Run: chmod 600 {shlex.join(exposed)}")], usable
    where = "in your ssh agent" if not said else f"on this machine: {', '.join(identities)}"
    return [KEYS.ok(f"A key that the hub knows is {where}")], usable


def _none_here(hub: Hub, registered: int) -> Finding:
    if hub.login.source == "pod":
        return KEYS.skipped(
            "in_a_pod",
            "None of your SSH keys is in this pod. Only SSH from here to another pod needs one.",
            "For that, connect to this pod with agent forwarding: ssh -A devpod",
        )
    fix = "Run: devpodctl ssh-config, which makes and registers one. Or: devpodctl keys add FILE.pub"
    if not registered:
        return KEYS.warning("no_keys", "The hub has no SSH key of yours.", fix)
    message = "None of the SSH keys that the hub has for you is in ~/.ssh, devpodctl's folder or your agent."
    return KEYS.warning("key_not_here", message, fix)


def _try_to_load(path: str) -> str:
    """The public key, or why there is none."""
    try:
        done = capture("ssh-keygen", "-y", "-P", "", "-f", path, timeout=10)
    except (DevPodError, OSError, subprocess.TimeoutExpired):
        return ""
    return done.stderr if done.returncode else done.stdout
