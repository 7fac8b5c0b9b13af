"""Signing in and out, and the saved logins that result."""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress

from .config import Config, Login, base_url
from .errors import DevPodError, NotSignedIn, Unreachable
from .files import config_dir, read_if_present, write_atomically
from .models import User
from .ssh.setup import device_name
from .transport.hub import Hub


def sign_in(
    address: str,
    token: str | None,
    ca_file: str | None,
    show_code: Callable[[str, str], None],
    *,
    admin: bool = False,
) -> tuple[Login, User]:
    """Sign in with a token or a browser, and save that as the current login once the hub has accepted it."""
    if admin and token is not None:
        raise DevPodError(
            "An admin login is approved in a browser. A token has the rights that it was made with.",
            "bad_usage",
        )
    url = base_url(address)
    login = Login(url, None, ca_file or Config().saved_login(url).ca_file, "saved")
    login.token = _approve_in_browser(Hub(login), show_code, admin) if token is None else token.strip()
    try:
        user = User.from_json(Hub(login).call("GET", "me"))
    except NotSignedIn:
        raise NotSignedIn(f"{url} did not accept that token. Make one at {url}hub/token.") from None
    if ca_file:
        login.ca_file = _keep_copy(ca_file)
    config = Config()
    former, former_admin = config.hubs.get(url, {}), config.admin_login(url)
    config.hubs[url] = {"user": user.name, "token": login.token, "ca_file": login.ca_file}
    if admin:
        config.hubs[url]["admin_token"] = login.token
        has_usual = former.get("user") == user.name and former["token"] != former.get("admin_token")
        if has_usual and _is_accepted(Login(url, former["token"], login.ca_file, "saved")):
            config.hubs[url]["token"] = former["token"]
    config.current = url
    config.save()
    if former_admin and former_admin.token != login.token:
        with suppress(DevPodError):  # it ends by itself within hours
            _revoke(former_admin)
    return login, user


def _is_accepted(login: Login) -> bool:
    try:
        Hub(login).call("GET", "me")
    except NotSignedIn:
        return False
    return True


def sign_out(address: str | None, *, force: bool) -> tuple[str, bool]:
    """Revoke and forget a login. Returns the hub's URL, and whether its token is known to be revoked."""
    config = Config()
    address = address or os.environ.get("DEVPOD_URL")
    url = config.find_hub(address) if address else config.current
    if not url:
        raise NotSignedIn("There is no saved login to log out of.")
    revoked = True
    try:
        for login in filter(None, (config.admin_login(url), config.saved_login(url))):
            _revoke(login)
    except DevPodError as error:
        if not force:
            advice = "The token was not revoked, so the login is kept. To forget it anyway, add --force."
            raise DevPodError(f"{error.message}\n{advice}", error.reason) from error
        revoked = False
    del config.hubs[url]
    if config.current == url:
        # Falling back to another hub would send the next `down` somewhere unexpected.
        config.current = None
    config.save()
    return url, revoked


def _revoke(login: Login) -> None:
    with suppress(NotSignedIn):
        Hub(login).call("DELETE", "token")


def _approve_in_browser(hub: Hub, show_code: Callable[[str, str], None], admin: bool) -> str:
    code = hub.call("POST", "login", {"device": device_name(), **({"admin": True} if admin else {})})
    show_code(hub.absolute(code["verification_url"]), code["user_code"])
    deadline = time.monotonic() + code["expires_in"]
    while time.monotonic() < deadline:
        time.sleep(max(code["interval"], 0.1))
        try:
            result = hub.call("POST", "login/token", {"device_code": code["device_code"]})
        except Unreachable:
            continue
        if result["state"] == "approved":
            return str(result["token"])
    raise DevPodError("The code was not approved in time. Log in again for a new one.", "login_expired")


def _keep_copy(ca_file: str) -> str:
    """Copy a CA file into the config folder, since the original is often in Downloads and does not stay."""
    certificates = read_if_present(ca_file) or b""
    copy = os.path.join(config_dir(), f"ca_{hashlib.sha256(certificates).hexdigest()[:12]}.pem")
    write_atomically(copy, certificates)
    return copy
