"""The small pod through which files go to and from a user's disks, past the hub."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING

from .errors import DevPodError, Unreachable, cause_of
from .hub import Hub, route
from .network import connect
from .tickets import place_of
from .wire import Response

if TYPE_CHECKING:
    from .snapshots import Snapshot

_START_SECONDS = 300.0
_ROUTE_SECONDS = 30.0
_READY_SECONDS = 5.0
_UPLOAD_ATTEMPTS = 3


class FilesPod:
    """Starts the pod if need be."""

    def __init__(self, hub: Hub, on_progress: Callable[[str], None]) -> None:
        self._hub = hub
        self._on_progress = on_progress
        self._url = self._ticket = ""

    def upload(self, snapshot: Snapshot) -> bool:
        """Returns whether it was new."""
        for _attempt in range(_UPLOAD_ATTEMPTS - 1):
            with suppress(_Cut):
                return self._upload(snapshot)
        return self._upload(snapshot)

    def list_outputs(self, job_id: str, silence: float) -> list[tuple[str, str]] | None:
        """The name and version of all that is in a job's output folder."""
        self._wake()
        with self._exchange("GET", route("outputs", job_id, "listing"), silence=silence) as response:
            if response.status == 404:
                return None
            _check(response)
            return [tuple(json.loads(line)) for line in b"".join(response.pieces()).splitlines()]

    def download_outputs(
        self, job_id: str, wanted: list[tuple[str, str, int]] | None, silence: float
    ) -> Generator[bytes, None, None]:
        """A tar of the whole folder, or of the `wanted` files, each from an offset if it still has that version."""
        self._wake()
        if wanted is None:
            exchange = self._exchange("GET", route("outputs", job_id), silence=silence)
        else:
            body = json.dumps(wanted).encode()
            exchange = self._exchange("POST", route("outputs", job_id, "files"), [body], len(body), silence)
        with exchange as response:
            if response.status == 404:
                raise DevPodError(f"Job {job_id} has no output folder, or it was deleted.", "no_outputs")
            _check(response)
            yield from response.pieces()

    def _upload(self, snapshot: Snapshot) -> bool:
        self._wake()
        path = route("snapshots", snapshot.digest)
        with self._exchange("HEAD", path) as response:
            if response.status == 200:
                return False
        self._on_progress("Uploading the snapshot")
        with self._exchange("PUT", path, snapshot.pieces(), snapshot.size) as response:
            _check(response)
        return True

    def _wake(self) -> None:
        self._on_progress("Reaching your disks")
        deadline = last_chance = time.monotonic() + _START_SECONDS
        while True:
            try:
                self._url, self._ticket = place_of(self._hub, self._hub.call("POST", "files", {}))
                deadline = min(deadline, time.monotonic() + _ROUTE_SECONDS)
                with self._exchange("GET", "ready", silence=_READY_SECONDS) as response:
                    if response.status == 200:
                        return
                raise _Cut(f"The pod that serves your files does not answer ({response.status}). Try again.")
            except DevPodError as error:
                if error.reason == "pod_starting":  # the one that answered before may have gone
                    deadline = last_chance
                if (
                    not (isinstance(error, _Cut) or error.reason == "pod_starting")
                    or time.monotonic() > deadline
                ):
                    raise
            time.sleep(0.2)

    @contextmanager
    def _exchange(
        self, method: str, path: str, body: Iterable[bytes] = (), size: int = 0, silence: float = 0
    ) -> Iterator[Response]:
        url = f"{self._url}-/{path}"
        headers = {"X-Devpod-Ticket": self._ticket, "Connection": "close"}
        # A slow disk can keep the pod silent for longer than the hub ever is.
        with closing(connect(url, self._hub.login.ca_file, silence or self._hub.timeout * 4)) as connection:
            try:
                yield connection.ask(method, url, headers, body, size)
            except OSError as error:
                raise _Cut(f"The transfer was cut short: {cause_of(error)}. Try again.") from error


class _Cut(Unreachable):
    """The hub answers, but its pod did not."""


def _check(response: Response) -> None:
    if response.status in (502, 503, 504):
        raise _Cut(f"The pod that serves your files went away ({response.status}). Try again.")
    if response.status >= 300:
        raise DevPodError(
            f"The transfer was refused ({response.status}). {response.explanation()}", "transfer_refused"
        )
