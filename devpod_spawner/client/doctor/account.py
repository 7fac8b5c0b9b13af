"""Whether the hub answers, and takes the login."""

import socket
from datetime import datetime, timedelta, timezone
from urllib.parse import urlsplit

from ... import __version__
from .. import formats
from ..config import Login
from ..errors import DevPodError, NotSignedIn
from ..models import User
from ..models.doctor import Finding
from ..transport.hub import Hub
from .findings import Check, cause_and_advice

HUB, LOGIN = Check("hub"), Check("login")

_SOON = timedelta(days=3)
# OpenSSL's codes for a certificate that fails.
_NOT_YET_VALID, _EXPIRED, _OTHER_HOST, _OTHER_ADDRESS = 9, 10, 62, 64
_ASK_FOR_THE_LOG = "If it lasts, tell the hub's operator, who can see why in: kubectl logs deployment/hub"


def check_hub(login: Login, timeout: float) -> list[Finding]:
    try:
        # With no token, so that a bad one is not taken for a bad hub.
        Hub(Login(login.url, None, login.ca_file), timeout).call("GET", "me")
    except NotSignedIn:
        pass
    except DevPodError as error:
        return [HUB.fault(error.reason, cause_and_advice(error)[0], connection_fix(error, login.url))]
    else:
        return [
            HUB.fault(
                "not_a_hub",
                f"Something other than the hub answers at {login.url}.",
                "Check the address. On a guest network, sign in to it in a browser first.",
            )
        ]
    address = urlsplit(login.url)
    if address.scheme == "http" and login.source != "pod" and not _is_local(address.hostname or ""):
        return [
            HUB.warning(
                "plain_http",
                f"{login.url} answers, but over plain HTTP, so your token can be read on the way.",
                "Log in at the hub's https:// address. If it has none, ask its operator for one.",
            )
        ]
    return [HUB.ok(f"{login.url} answers.")]


def check_hubs_cluster(hub: Hub) -> list[Finding]:
    """Check that the hub reaches its cluster, which is all that a user can learn of why nothing starts."""
    try:
        hub.call("GET", "gpus")
    except DevPodError as error:
        fix = "Running pods are not affected. If it lasts, ask an admin of the hub to run: devpodctl doctor"
        return [HUB.fault(error.reason, cause_and_advice(error)[0], fix)]
    return []


def connection_fix(error: DevPodError, url: str) -> str:
    cause = error.__cause__
    if error.reason == "untrusted_certificate":
        code = getattr(cause, "verify_code", None)
        if code in (_NOT_YET_VALID, _EXPIRED):
            return (
                "Check this machine's clock. If it is right, the hub's operator must renew the certificate."
            )
        if code in (_OTHER_HOST, _OTHER_ADDRESS):
            return (
                "Use the name that the certificate is for, or ask the hub's operator to add this one to it."
            )
        return (
            f"If it comes from a private CA, get the CA's file and run: devpodctl login {url} --ca-file FILE"
        )
    if error.reason == "bad_ca_file":
        return f"Get the CA's certificate as PEM, and run: devpodctl login {url} --ca-file FILE"
    if error.reason == "bad_proxy":
        return "Correct HTTPS_PROXY, or unset it."
    if isinstance(cause, socket.gaierror):
        return "Check the name's spelling, and whether it needs a VPN."
    if error.reason == "cannot_connect":
        return "Check the address, your VPN and HTTPS_PROXY. If they are right, tell the hub's operator."
    if error.reason in ("unreachable", "hub_error"):
        return f"The hub may be restarting: try again in a minute. {_ASK_FOR_THE_LOG}"
    return cause_and_advice(error)[1] or _ASK_FOR_THE_LOG


def _is_local(host: str) -> bool:
    return host in ("localhost", "127.0.0.1", "::1") or host.endswith(".localhost")


def check_login(login: Login, timeout: float) -> tuple[list[Finding], User | None]:
    log_in = f"Run: devpodctl login {login.url}"
    if login.source == "environment":
        log_in = f"Put a new token in DEVPOD_TOKEN, or unset it and run: devpodctl login {login.url}"
    if not login.token:
        return [LOGIN.fault("not_signed_in", f"You are not signed in to {login.url}.", log_in)], None
    try:
        user = User.from_json(Hub(login, timeout).call("GET", "me"))
    except NotSignedIn as error:
        return [LOGIN.fault("token_refused", cause_and_advice(error)[0], log_in)], None
    except DevPodError as error:
        return [LOGIN.failed(error, log_in)], None

    findings = []
    if user.token_expires_at and user.token_expires_at - datetime.now(timezone.utc) < _SOON:
        left = formats.until(user.token_expires_at)
        findings.append(LOGIN.warning("token_expiring", f"The login of {user.name} ends in {left}.", log_in))
    if user.version != __version__:
        findings.append(
            LOGIN.warning(
                "other_version",
                f"This devpodctl is {__version__}, and the hub is {user.version}.",
                "Stop this pod and start it again."
                if login.source == "pod"
                else f"Install that version, or download the hub's own: {login.url}hub/devpod/devpodctl.pyz",
            )
        )
    return findings or [LOGIN.ok(f"You are signed in as {user.name}.")], user
