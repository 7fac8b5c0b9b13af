"""Whether a WebSocket gets through: to the hub, which needs no pod and no login, and to a running pod."""

import os
import time
from contextlib import closing, suppress
from urllib.parse import urlsplit

from ..errors import DevPodError, Unreachable, cause_of
from ..models.doctor import Finding
from ..names import DEFAULT_POD, command_for
from ..ssh.tickets import try_for_ticket
from ..transport.hub import Hub, route
from ..transport.websocket import WebSocket
from .account import connection_fix
from .findings import Check, cause_and_advice

WEBSOCKET = Check("websocket")

_ECHO_PATH = "hub/devpod/echo"
# A route that the hub has only just made can take a moment.
_ROUTE_SECONDS = 3.0
_PASS_THEM = (
    "Try another network, or without HTTPS_PROXY. If it fails there too, the hub's operator must let "
    "WebSockets through their ingress or load balancer (in nginx, pass the Upgrade and Connection headers)."
)


def running_pod(hub: Hub) -> str | None:
    with suppress(DevPodError):
        for pod in hub.call("GET", "pods"):
            if pod["state"] == "running" and pod.get("stage") != "stopping":
                return str(pod["name"])
    return None


def check_websocket(hub: Hub, pod: str | None) -> list[Finding]:
    base = users_base(hub)
    host, is_subdomain = urlsplit(base).netloc, base != hub.login.url
    try:
        sent = os.urandom(16)
        if _exchange(hub, base + _ECHO_PATH, {}, sent, len(sent)) != sent:
            raise ConnectionError("what was sent did not come back")
    except OSError as error:
        message = f"A WebSocket to {host} opens, but carries no data: {cause_of(error)}."
        return [WEBSOCKET.fault("websocket_silent", f"{message} SSH and notebooks will hang.", _PASS_THEM)]
    except DevPodError as error:
        if error.reason in ("unreachable", "refused", "bad_answer"):
            message = (
                f"{host} answers requests, but a WebSocket does not get through. SSH and notebooks need one."
            )
            return [WEBSOCKET.fault("websocket_blocked", message, _PASS_THEM)]
        fix = connection_fix(error, hub.login.url)
        if is_subdomain:
            wildcard = f"*.{urlsplit(hub.login.url).hostname}"
            fix = f"Your pods are at this subdomain. The hub's operator must add {wildcard} to DNS and the certificate."
        return [
            WEBSOCKET.fault(
                "subdomain_unreachable" if is_subdomain else error.reason, cause_and_advice(error)[0], fix
            )
        ]
    if pod is None or hub.login.source == "pod":
        return [WEBSOCKET.ok(f"A WebSocket gets through to {host}.")]
    return [_reach_pod(hub, pod, host)]


def users_base(hub: Hub) -> str:
    """The base URL of the user's pods. As a subdomain, it needs a DNS record and a certificate of its own."""
    if hub.login.token and hub.login.source != "pod":
        with suppress(DevPodError):
            own = urlsplit(hub.absolute(hub.call("GET", route("pods", DEFAULT_POD))["url"]))
            return f"{own.scheme}://{own.netloc}{urlsplit(hub.login.url).path}"
    return hub.login.url


def _reach_pod(hub: Hub, pod: str, host: str) -> Finding:
    try:
        url, ticket = try_for_ticket(hub, pod)
    except DevPodError as error:
        return WEBSOCKET.ok(
            f"A WebSocket gets through to {host}. Pod {pod} was not tried: {cause_and_advice(error)[0]}"
        )
    deadline = time.monotonic() + _ROUTE_SECONDS
    while True:
        try:
            if _exchange(hub, url, {"X-Devpod-Ticket": ticket}, b"", 4) == b"SSH-":
                return WEBSOCKET.ok(
                    f"A WebSocket gets through to {host}, and to the SSH server of pod {pod}."
                )
            cause = "Its SSH server sent no greeting."
        except OSError as error:
            cause = f"Its SSH server sent no greeting: {cause_of(error)}."
        except DevPodError as error:
            if isinstance(error, Unreachable) and time.monotonic() < deadline:
                time.sleep(0.5)
                continue
            cause = cause_and_advice(error)[0]
        return WEBSOCKET.fault(
            "pod_unreachable",
            f"A WebSocket gets through to the hub, but not to pod {pod}. {cause}",
            f"Restart the pod: {command_for('down', pod)}, then {command_for('up', pod)} --again. "
            "If that does not help, the hub's operator must let /devpod-ssh/ through their ingress, and the proxy "
            "reach port 2223 of pods (proxy.chp.networkPolicy.egress).",
        )


def _exchange(hub: Hub, url: str, headers: dict[str, str], send: bytes, size: int) -> bytes:
    """Send bytes over a new WebSocket, and return the first `size` that come back."""
    with closing(WebSocket(url, headers, hub.login.ca_file, hub.timeout)) as websocket:
        websocket.limit_waits(hub.timeout)
        if send:
            websocket.send(send)
        received = b""
        for piece in websocket.received():
            received += piece
            if len(received) >= size:
                break
        return received[:size]
