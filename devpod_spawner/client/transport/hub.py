"""Calls to the hub's API, with every failure translated."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Callable, Iterator
from urllib.parse import quote, urljoin, urlsplit

from ..config import Login
from ..errors import DevPodError, NotSignedIn, Unreachable, cause_of
from .connection import Connection, Response
from .network import connect

TYPE_CHECKING = False
if TYPE_CHECKING:  # spares the ProxyCommand the import of typing
    from typing import Any

API_PATH = "hub/api/devpod/v1/"
OUTAGE_SECONDS = 120.0
_MAX_ANSWER_BYTES = 256 * 1024 * 1024
_MAX_ERROR_BYTES = 1024 * 1024
_QUICK_POLL_SECONDS = 0.1
_SLOW_POLL_SECONDS = 3.0
_THROTTLED_SECONDS = 30.0
_BRIEF_WAITS = ("1", "2", "3", "4", "5")


class _Throttled(Unreachable):
    def __init__(self, message: str, seconds: int) -> None:
        super().__init__(message, "too_many_requests")
        self.seconds = seconds


def route(*segments: str) -> str:
    """Join segments into a path, quoted so that no name can change it."""
    if any(segment in ("", ".", "..") for segment in segments):
        raise DevPodError("A name or an id cannot be empty or only dots.", "bad_name")
    return "/".join(quote(segment, safe="", errors="replace") for segment in segments)


def pause(began: float) -> None:
    """Sleep between polls, for about 2% of the wait so far: quick at first, and easy on the hub over hours."""
    time.sleep(min(max((time.monotonic() - began) / 50, _QUICK_POLL_SECONDS), _SLOW_POLL_SECONDS))


class Hub:
    """One login's calls to the hub's API. Redirects are never followed, so the token reaches one address only."""

    on_announcements: Callable[[Login, list[str]], None] | None = None
    """devpodctl sets it on the class, to hear the ids of the announcements that each answer tells of."""

    def __init__(self, login: Login, timeout: float = 30.0) -> None:
        if login.token and not (login.token.isascii() and login.token.isprintable()):
            raise NotSignedIn("That token holds characters that no token has. Copy it again.")
        self.login = login
        self.timeout = timeout
        self._keeps_connection = False
        self._kept: Connection | None = None

    def keep_connection(self) -> None:
        """Leave the last call's connection open, for `take_connection`."""
        self._keeps_connection = True

    def take_connection(self, url: str) -> Connection | None:
        """Hand over the kept connection, if it leads to `url` too. Later calls keep none."""
        kept, self._kept, self._keeps_connection = self._kept, None, False
        if kept and urlsplit(url)[:2] != urlsplit(self.login.url)[:2]:
            kept.close()
            return None
        return kept

    def absolute(self, url: str) -> str:
        absolute = urljoin(self.login.url, url)
        if not absolute.startswith(("http://", "https://")):
            raise DevPodError("The hub answered with a link that is not a web address.", "bad_answer")
        return absolute

    def for_browser(self, url: str) -> str:
        """A link to show the user. In a pod, a path stays a path unless the hub's public address is known."""
        if self.login.source == "pod" and url.startswith("/"):
            return urljoin(os.environ.get("JUPYTERHUB_PUBLIC_HUB_URL", ""), url)
        return self.absolute(url)

    def call(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        answer = bytearray()
        for piece in self.stream(method, path, body):
            answer += piece
            if len(answer) > _MAX_ANSWER_BYTES:
                raise self._not_a_hub()
        try:
            return json.loads(answer) if answer else None
        except ValueError:
            raise self._not_a_hub() from None

    def poll(self, path: str) -> Any:
        """A GET in the middle of a wait, which outlasts a restart of the hub."""
        deadline = time.monotonic() + OUTAGE_SECONDS
        while True:
            try:
                return self.call("GET", path)
            except Unreachable:
                if time.monotonic() > deadline:
                    raise
                time.sleep(1)

    def stream(self, method: str, path: str, body: dict[str, Any] | None = None) -> Iterator[bytes]:
        """Yield an answer's body as it arrives. A request over the rate limit was not acted on, and is repeated."""
        deadline = time.monotonic() + _THROTTLED_SECONDS
        while True:
            try:
                yield from self._exchange(method, path, body)
                return
            except _Throttled as refusal:
                if time.monotonic() + refusal.seconds > deadline:
                    raise
                time.sleep(refusal.seconds + os.urandom(1)[0] / 256)  # so that many do not return together

    def stream_records(
        self, method: str, path: str, body: dict[str, Any] | None = None
    ) -> Iterator[dict[str, Any]]:
        """Yield the objects of an answer in JSON Lines as they arrive, without their null fields."""
        rest = b""
        for piece in self.stream(method, path, body):
            *lines, rest = (rest + piece).split(b"\n")
            for line in filter(None, lines):
                try:
                    record = dict(json.loads(line))
                except (ValueError, TypeError):
                    raise DevPodError("The hub's answer was garbled.", "bad_answer") from None
                yield {key: value for key, value in record.items() if value is not None}

    def _exchange(self, method: str, path: str, body: dict[str, Any] | None) -> Iterator[bytes]:
        url = self.login.url + API_PATH + path
        headers = {} if self._keeps_connection else {"Connection": "close"}
        if self.login.token:
            headers["Authorization"] = f"token {self.login.token}"
        if body is not None:
            headers["Content-Type"] = "application/json"
        connection = connect(url, self.login.ca_file, self.timeout)
        try:
            content = b"" if body is None else json.dumps(body).encode()
            response = connection.request(method, url, headers, [content], len(content))
            if Hub.on_announcements and "x-devpod-announcements" in response.headers:
                Hub.on_announcements(self.login, response.headers["x-devpod-announcements"].split())
            if response.status >= 300:
                raise self._refusal(response)
            yield from response.pieces()
            if self._keeps_connection and not response.will_close:
                if self._kept:
                    self._kept.close()
                self._kept = connection
        except OSError as error:
            raise Unreachable(f"No answer from {self.login.url}: {cause_of(error)}. Try again.") from error
        finally:
            if connection is not self._kept:
                connection.close()

    def _refusal(self, response: Response) -> DevPodError:
        url, status = self.login.url, response.status
        try:
            error = json.loads(response.body(_MAX_ERROR_BYTES))
            message, reason, field = str(error["message"]), error.get("reason"), error.get("field")
        except (ValueError, LookupError, TypeError):
            message, reason, field = "", None, None
        if reason == "not_signed_in" or status == 401 or (status == 403 and message and not reason):
            if self.login.source == "admin":
                return NotSignedIn(f"Your admin login has ended. Run: devpodctl login --admin {url}")
            advice = (
                "Check DEVPOD_TOKEN." if self.login.source == "environment" else f"Run: devpodctl login {url}"
            )
            return NotSignedIn(f"The hub did not accept your token; it may have expired. {advice}")
        if status == 429 and response.headers.get("retry-after") in _BRIEF_WAITS:
            message = message or f"The hub at {url} gets too many requests from you. Try again shortly."
            return _Throttled(message, int(response.headers["retry-after"]))
        if status in (502, 503, 504):
            message = message or f"The hub at {url} is not answering ({status}). Try again shortly."
            return Unreachable(message, str(reason or "unreachable"))
        if reason == "not_found" and message.startswith("There is no such route"):
            message = f"The hub at {url} is older than this client, and cannot do that. Ask its operator."
        if reason:
            return DevPodError(message, str(reason), field)
        if status == 413:
            return DevPodError(
                f"Something before the hub at {url} refused the request as too large. "
                "To see what its operator must set, run: devpodctl doctor",
                "too_large",
            )
        if status < 400:
            elsewhere = response.headers.get("location", "").partition("?")[0]
            if API_PATH in elsewhere and "://" in elsewhere:
                moved = elsewhere.rpartition(API_PATH)[0]
                return DevPodError(
                    f"{url} redirects to {moved}. If you trust it, log in there.", "redirected"
                )
        if status < 400 or status in (404, 405):
            return self._not_a_hub()
        return DevPodError(f"The hub at {url} answered {status}. {message}".strip(), "hub_error")

    def _not_a_hub(self) -> DevPodError:
        return DevPodError(
            f"{self.login.url} does not answer like a hub with devpod-spawner. "
            "Use the address of any of the hub's pages, with its base path.",
            "not_a_hub",
        )
