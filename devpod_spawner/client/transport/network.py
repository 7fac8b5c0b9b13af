"""Connections to a URL's host: direct or through HTTPS_PROXY, plain or TLS."""

import base64
import os
import socket
from urllib.parse import SplitResult, unquote, urlsplit

from ..errors import DevPodError, Unreachable, cause_of
from .connection import Connection


def connect(url: str, ca_file: str | None, timeout: float) -> Connection:
    target = urlsplit(url)
    host, port = _address(target)
    proxy = proxy_for(target)
    first_hop = proxy or target
    connection = None
    try:
        connection = Connection(_open_socket(*_address(first_hop), timeout))
        if proxy:
            if proxy.scheme == "https":
                connection.start_tls(_address(proxy)[0], ca_file)
            _tunnel(connection, proxy, host, port)
        if target.scheme == "https":
            connection.start_tls(host, ca_file)
    except BaseException as error:
        if connection:
            connection.close()
        if not isinstance(error, OSError):
            raise
        route = f" through the proxy {proxy.hostname}" if proxy else ""
        message = (
            f"Cannot reach {target.netloc}{route}: {cause_of(error)}. Check the address and your network."
        )
        raise Unreachable(message, "cannot_connect") from error
    return connection


def proxy_for(target: SplitResult) -> SplitResult | None:
    """The proxy that HTTPS_PROXY and NO_PROXY choose for a URL, if any."""
    # Plain HTTP is never proxied: it is for hubs nearby, and would show the token to the proxy.
    setting = _variable("https_proxy")
    if target.scheme != "https" or not setting:
        return None
    exemptions = _variable("no_proxy").lower().replace(",", " ").split()
    if any(_exempts(entry, *_address(target)) for entry in exemptions):
        return None
    try:
        proxy = urlsplit(setting if "://" in setting else f"http://{setting}")
        if proxy.scheme in ("http", "https") and _address(proxy)[0]:
            return proxy
    except ValueError:
        pass
    raise DevPodError("HTTPS_PROXY must look like http://HOST:PORT or https://HOST:PORT.", "bad_proxy")


def _variable(name: str) -> str:
    return (os.environ.get(name) or os.environ.get(name.upper(), "")).strip()


def _exempts(entry: str, host: str, port: int) -> bool:
    if "/" in entry:
        import ipaddress

        try:
            return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
        except ValueError:
            return False
    domain = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
    return entry in ("*", host) or host == domain or host.endswith(f".{domain}")


def _address(url: SplitResult) -> tuple[str, int]:
    return url.hostname or "", url.port or (443 if url.scheme == "https" else 80)


def _open_socket(host: str, port: int, timeout: float) -> socket.socket:
    # Browsers take *.localhost for loopback (RFC 6761), but many resolvers do not.
    try:
        opened = socket.create_connection(
            ("localhost" if host.endswith(".localhost") else host, port), timeout
        )
    except UnicodeError as error:
        raise OSError("that is not a host name") from error
    opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return opened


def _tunnel(connection: Connection, proxy: SplitResult, host: str, port: int) -> None:
    authority = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    headers = {"Host": authority}
    if proxy.username is not None:
        credentials = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}".encode()
        headers["Proxy-Authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
    status = connection.send("CONNECT", authority, headers).status
    if status >= 500:
        raise ConnectionError(f"it answered {status}")
    if status != 200:
        advice = "Check the user and password in HTTPS_PROXY." if status == 407 else "See NO_PROXY."
        message = f"The proxy {proxy.hostname} refused to connect to {authority} ({status}). {advice}"
        raise DevPodError(message, "proxy_refused")
