"""Saved logins and preferences, and which login applies."""

from __future__ import annotations

import json
import os
from urllib.parse import quote, urlsplit

from .errors import DevPodError, NotSignedIn
from .files import config_dir, read_if_present, write_atomically

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

FORMAT_VERSION = 1


class Login:
    """A hub's base URL, ending in `/`, and what is needed to talk to it."""

    def __init__(self, url: str, token: str | None, ca_file: str | None = None, source: str = "given"):
        self.url = url
        self.token = token
        self.ca_file = ca_file
        self.source = source  # of the token: given, environment, saved, admin or pod


class Config:
    """The contents of config.json. Keys that this version does not know are kept."""

    def __init__(self) -> None:
        self.path = os.path.join(config_dir(), "config.json")
        self._stored = self._read()
        self.hubs: dict[str, dict[str, Any]] = self._stored.get("hubs", {})
        self.current: str | None = self._stored.get("current")
        self.auto_start: bool = self._stored.get("auto_start", False)

    def save(self) -> None:
        ours = {"current": self.current, "auto_start": self.auto_start, "hubs": self.hubs}
        stored = {"version": FORMAT_VERSION, **self._stored, **ours}
        write_atomically(self.path, json.dumps(stored, indent=2).encode() + b"\n")

    def saved_login(self, url: str) -> Login:
        hub = self.hubs.get(url, {})
        return Login(url, hub.get("token"), hub.get("ca_file"), "saved")

    def admin_login(self, url: str) -> Login | None:
        """The login that `login --admin` saved. It is short-lived, so it is kept beside the usual one."""
        hub = self.hubs.get(url, {})
        return Login(url, hub["admin_token"], hub.get("ca_file"), "admin") if hub.get("admin_token") else None

    def find_hub(self, text: str) -> str:
        """The saved hub with this URL, or the only one whose URL contains this text."""
        matches = [url for url in self.hubs if text.lower() in url.lower()]
        if len(matches) == 1:
            return matches[0]
        if (url := base_url(text)) in self.hubs:
            return url
        saved = ", ".join(self.hubs) or "none"
        raise DevPodError(f"'{text}' does not name one saved hub. Saved: {saved}.", "no_such_hub")

    def _read(self) -> dict[str, Any]:
        content = read_if_present(self.path) or b""
        try:
            stored = json.loads(content) if content.strip() else {"version": FORMAT_VERSION}
        except UnicodeDecodeError:
            raise self._damaged("it is not UTF-8 text") from None
        except ValueError as error:
            raise self._damaged(str(error)) from error
        if not isinstance(stored, dict) or not isinstance(stored.get("version"), int):
            raise self._damaged('it has no "version" number')
        if stored["version"] > FORMAT_VERSION:
            raise DevPodError(f"{self.path} is from a newer devpodctl. Upgrade this one.", "bad_config")
        hubs = stored.get("hubs", {})
        if not isinstance(hubs, dict) or not all(map(_is_hub, hubs.values())):
            raise self._damaged('each of "hubs" needs a "user" and a "token"')
        if stored.get("current") not in (None, *hubs):
            raise self._damaged('"current" is not one of "hubs"')
        if not isinstance(stored.get("auto_start", False), bool):
            raise self._damaged('"auto_start" must be true or false')
        return stored

    def _damaged(self, cause: str) -> DevPodError:
        message = f"Cannot use {self.path}: {cause}. Repair it, or delete it and log in again."
        return DevPodError(message, "bad_config")


def _is_hub(hub: object) -> bool:
    return (
        isinstance(hub, dict)
        and isinstance(hub.get("token"), str)
        and isinstance(hub.get("user"), str)
        and isinstance(hub.get("admin_token"), str | None)
        and isinstance(hub.get("ca_file"), str | None)
    )


def base_url(address: str) -> str:
    """The hub's base URL, from its host name or the address of any of its pages."""
    address = address.strip()
    try:
        parts = urlsplit(address if "://" in address else f"https://{address}")
        host, port = (parts.hostname or ""), parts.port
        if not host.isascii():
            host = host.encode("idna").decode()
    except ValueError:
        host = ""
    if not host or not all(letter.isalnum() or letter in ".-_:" for letter in host):
        raise DevPodError("That is not a hub's address. It looks like https://hub.example.org.", "bad_url")
    if parts.scheme not in ("http", "https") or parts.username is not None:
        raise DevPodError("A hub's address starts with https:// or http:// and has no user name.", "bad_url")
    folders = [quote(folder, safe="%@~+") for folder in parts.path.split("/") if folder]
    if "user" in folders[:-1]:
        folders = folders[: folders.index("user")]
        folders = folders[:-1] if folders[-1:] == ["hub"] else folders
    elif "hub" in folders:
        folders = folders[: len(folders) - 1 - folders[::-1].index("hub")]
    host = f"[{host}]" if ":" in host else host
    if port not in (None, 443 if parts.scheme == "https" else 80):
        host = f"{host}:{port}"
    return "/".join([f"{parts.scheme}://{host}", *folders, ""])


def find_login(url: str | None = None, *, needs_token: bool = True) -> Login:
    """The login for `url`, or else for DEVPOD_URL, the current saved hub, or this dev pod's hub.

    A token goes only to the hub that it was given for.
    """
    config, pod = Config(), _pod_login()
    chosen = os.environ.get("DEVPOD_URL")
    usual = base_url(chosen) if chosen else config.current or (pod.url if pod else None)
    url = url or usual
    if not url and config.hubs:
        raise NotSignedIn(f"No hub is chosen. Run: devpodctl config --hub {next(iter(config.hubs))}")
    if not url:
        raise NotSignedIn("You are not signed in to a hub. Run: devpodctl login URL")
    login = config.saved_login(url)
    if url == usual and (token := os.environ.get("DEVPOD_TOKEN", "").strip()):
        return Login(url, token, login.ca_file, "environment")
    if login.token or not needs_token:
        return login
    if pod and pod.url == url:
        return pod
    raise NotSignedIn(f"You are not signed in to {url}. Run: devpodctl login {url}")


def _pod_login() -> Login | None:
    api, token = os.environ.get("JUPYTERHUB_API_URL"), os.environ.get("JUPYTERHUB_API_TOKEN")
    if not (api and token):
        return None
    return Login(api.rstrip("/").removesuffix("hub/api"), token, source="pod")
