"""The files that OpenSSH needs to reach a user's pods: a key, known_hosts and a config."""

import hashlib
import os
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

from ..errors import DevPodError
from ..files import config_dir, write_if_changed
from ..programs import own_command
from ..transport.hub import Hub
from . import include as ssh_include
from . import keyfiles
from .config import Access, render

Report = Callable[[str], None]


def device_name() -> str:
    return "".join(filter(str.isprintable, socket.gethostname()))[:100]


def included_config_path() -> str:
    """The file that ~/.ssh/config includes."""
    return os.path.join(config_dir(), "ssh_config")


def ensure_identities(hub: Hub, report: Report) -> list[str]:
    """This machine's keys that the hub knows. If there is none, one is made and registered."""
    if identities := keyfiles.find_identities([key["key"] for key in hub.call("GET", "keys")]):
        return identities
    if hub.login.source == "pod":
        raise DevPodError(
            "None of your SSH keys is in this pod, and a pod may not add one. "
            "Connect to it with agent forwarding (ssh -A), or run: devpodctl login URL",
            "no_keys",
        )
    path, public_key = keyfiles.make_key()
    try:
        hub.call("POST", "keys", {"key": public_key, "title": f"devpodctl on {device_name()}"})
    except BaseException:
        keyfiles.discard_key(path)
        raise
    report(f"None of your SSH keys is on this machine, so a new one was made and registered: {path}")
    return [path]


def proxy_command(hub: Hub) -> list[str]:
    """The ProxyCommand's words. They name all but the token, since editors run ssh without the shell's variables."""
    proxy = [*own_command(), "proxy", "--hub", hub.login.url, "--config-dir", config_dir()]
    return [*proxy, "--ca-file", hub.login.ca_file] if hub.login.ca_file else proxy


def fetch_access(hub: Hub) -> Access:
    answer = hub.call("GET", "ssh")
    return Access(answer["user"], answer["host_key"], answer["host_key_alias"])


def write_config(hub: Hub, report: Report) -> tuple[str, str]:
    """Write a config for this hub and user alone, which disturbs no other login. Returns its path and text."""
    access = fetch_access(hub)
    identities = ensure_identities(hub, report)
    login_id = hashlib.sha256(f"{hub.login.url} {access.host_key_alias}".encode()).hexdigest()[:12]
    folder = os.path.join(config_dir(), "hosts", login_id)
    path, known_hosts = os.path.join(folder, "ssh_config"), os.path.join(folder, "known_hosts")
    text = render(access, proxy_command(hub), known_hosts, identities, windows=sys.platform == "win32")
    write_if_changed(known_hosts, access.known_hosts())
    write_if_changed(path, text)
    return path, text


def install(hub: Hub, report: Report) -> bool:
    """Make `ssh devpod` reach this hub. Returns whether ~/.ssh/config changed."""
    write_if_changed(included_config_path(), write_config(hub, report)[1])
    changed = ssh_include.add_include(included_config_path())
    if changed:
        report(
            f"Added one Include to {ssh_include.user_config_path()} (undo: devpodctl ssh-config --remove)."
        )
    if hub.login.source in ("given", "environment"):
        report("This token is not saved, so ssh needs DEVPOD_TOKEN set. To save one: devpodctl login")
    return changed


def refresh(hub: Hub, report: Report) -> None:
    """Follow a change of hub, user or keys, if `ssh devpod` was set up. Writes only in the config folder."""
    if os.path.exists(included_config_path()):
        write_if_changed(included_config_path(), write_config(hub, report)[1])


def uninstall() -> bool:
    """Undo `install`. Returns whether ~/.ssh/config changed."""
    changed = ssh_include.remove_include(included_config_path())
    with suppress(FileNotFoundError):
        os.unlink(included_config_path())
    return changed


def is_installed() -> bool:
    try:
        return os.path.exists(included_config_path()) and ssh_include.is_included(included_config_path())
    except DevPodError:
        return False


def environment(hub: Hub) -> dict[str, str]:
    """The variables for ssh and its ProxyCommand. A token that is not saved travels here, not in argv."""
    if hub.login.source != "given" or not hub.login.token:
        return dict(os.environ)
    return {**os.environ, "DEVPOD_URL": f"{hub.login.url}hub/", "DEVPOD_TOKEN": hub.login.token}
