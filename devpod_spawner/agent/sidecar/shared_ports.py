"""The door of each shared port: signing guests in, and letting their requests through to that port alone."""

import hmac
import re
import secrets
import threading
import time
from http import HTTPStatus
from urllib.parse import quote, urlencode

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.http_port import Exchange
from devpod_spawner.agent.common.limits import Slots
from devpod_spawner.agent.common.tickets import Refusal, TicketChecker
from devpod_spawner.agent.sidecar.app_relay import connect_to_app, relay_to_app
from devpod_spawner.agent.sidecar.guests import Guests, PortShare

ENTRANCE = ".devpod-guest"
COOKIE = "devpod-guest"
MOST_CONNECTIONS = 256
# Longer than any ticket lasts.
REMEMBER_TICKETS_SECONDS = 600
# These are the guest's credentials, and no business of the app's.
PRIVATE_COOKIE = re.compile(rf"(__Host-)?({COOKIE}|jupyterhub-)")


class SharedPorts:
    """Serves the addresses of shared ports. The port always comes from the hub's list, never from a request."""

    def __init__(self, tickets: TicketChecker, guests: Guests) -> None:
        self._tickets, self._guests = tickets, guests
        self._slots = Slots(MOST_CONNECTIONS, "connections of guests")
        self._used: dict[str, float] = {}
        self._lock = threading.Lock()
        self._key = b""

    def addressed_by(self, exchange: Exchange) -> list[PortShare]:
        """The shares of the one port whose address this request is for, if it is for any."""
        host = exchange.header("host").partition(":")[0].lower()
        return [
            share
            for share in self._guests.ports.values()
            if share.host in ("", host) and exchange.target.startswith(share.prefix)
        ]

    def serve(self, exchange: Exchange, shares: list[PortShare]) -> None:
        path = exchange.target.removeprefix(shares[0].prefix)
        if path.partition("?")[0] == ENTRANCE:
            self._sign_in(exchange, shares)
        elif _is_from_another_site(exchange):
            raise Refusal(HTTPStatus.FORBIDDEN, "Only this app's own pages may call it.")
        elif share := self._signed_in(exchange, shares):
            with (
                self._slots.taking_one(),
                connect_to_app(share.port) as app,
                # Both ends, since a thread may be waiting on either.
                self._guests.while_shared(share, exchange.client),
                self._guests.while_shared(share, app),
            ):
                relay_to_app(exchange, app, f"/{path}", _headers_for_app(exchange, share), share.prefix)
        elif exchange.method == "GET" and not exchange.header("upgrade"):
            link = f"{shares[0].link}?{urlencode({'path': path})}"
            exchange.answer(HTTPStatus.FOUND, "Sign in at the hub.", {"Location": link})
        else:
            raise Refusal(
                HTTPStatus.FORBIDDEN, "You are not signed in, or the share has ended. Reload the page."
            )

    def _sign_in(self, exchange: Exchange, shares: list[PortShare]) -> None:
        share, ticket = self._guests.current(exchange.query.get("share", "")), exchange.query.get("token", "")
        if not share or share not in shares:
            raise Refusal(HTTPStatus.FORBIDDEN, "This share has ended.")
        self._tickets.check(ticket, f"share {share.id}", now := time.time())
        with self._lock:
            self._used = {each: at for each, at in self._used.items() if at > now - REMEMBER_TICKETS_SECONDS}
            if (claims := ticket.partition(".")[0]) in self._used:
                raise Refusal(HTTPStatus.FORBIDDEN, f"This address works only once. Open {share.link}")
            self._used[claims] = now
        secure = "; Secure" if _scheme(exchange, share) == "https" else ""
        cookie = f"{_cookie_name(share)}={self._proof(exchange, share)}"
        # With a slash in front, it would name another host.
        path = quote(exchange.query.get("next", ""), safe="/?&=%+:@,;").lstrip("/")
        headers = {
            "Location": share.prefix + path,
            "Set-Cookie": f"{cookie}; Path={share.prefix}; HttpOnly; SameSite=Lax{secure}",
        }
        exchange.answer(HTTPStatus.FOUND, "Signed in.", headers)

    def _signed_in(self, exchange: Exchange, shares: list[PortShare]) -> PortShare | None:
        sent = _cookie_values(exchange, _cookie_name(shares[0]))
        for share in shares:
            proof = self._proof(exchange, share).encode()
            if self._guests.current(share.id) and any(hmac.compare_digest(proof, v.encode()) for v in sent):
                return share
        return None

    def _proof(self, exchange: Exchange, share: PortShare) -> str:
        """The value of a guest's cookie. It covers the hub's session, so signing out there signs out here."""
        with self._lock:
            if not self._key:
                # In a file, so that guests stay signed in if the sidecar restarts.
                if not (file := paths.TMP / "guests-key").exists():
                    replace_file(file, secrets.token_bytes())
                self._key = file.read_bytes()
        session = _cookie_values(exchange, "jupyterhub-session-id")
        return hmac.new(self._key, repr((share.id, session)).encode(), "sha256").hexdigest()


def _cookie_name(share: PortShare) -> str:
    # No other subdomain can set a cookie with this prefix.
    return f"__Host-{COOKIE}" if share.origin.startswith("https:") else COOKIE


def _cookies(exchange: Exchange) -> list[str]:
    lines = (value for name, value in exchange.headers if name == "cookie")
    return [each.strip() for line in lines for each in line.split(";")]


def _cookie_values(exchange: Exchange, name: str) -> list[str]:
    return [each.partition("=")[2] for each in _cookies(exchange) if each.startswith(f"{name}=")]


def _is_from_another_site(exchange: Exchange) -> bool:
    """Whether another origin's page made the request. To SameSite, all users' subdomains are one site."""
    if site := exchange.header("sec-fetch-site"):
        follows_a_link = exchange.method == "GET" and exchange.header("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not follows_a_link
    origin = exchange.header("origin")
    return bool(origin) and origin.partition("://")[2] != exchange.header("host")


def _scheme(exchange: Exchange, share: PortShare) -> str:
    is_secure = (share.origin or exchange.header("x-forwarded-proto")).startswith(("https", "wss"))
    return "https" if is_secure else "http"


def _headers_for_app(exchange: Exchange, share: PortShare) -> list[tuple[str, str]]:
    scheme, prefix = _scheme(exchange, share), share.prefix.rstrip("/")
    ours = {
        "cookie": "; ".join(each for each in _cookies(exchange) if not PRIVATE_COOKIE.match(each)),
        "x-forwarded-proto": scheme,
        "x-forwarded-prefix": prefix,
        # Gradio reads no header for a prefix, and prefers the first of these to the second.
        "x-forwarded-host": "",
        "x-gradio-server": f"{scheme}://{exchange.header('host')}{prefix}",
    }
    theirs = [(name, value) for name, value in exchange.headers if name not in ours]
    return theirs + [(name, value) for name, value in ours.items() if value]
