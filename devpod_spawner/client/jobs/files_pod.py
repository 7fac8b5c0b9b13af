"""The small pod through which files go to and from a user's disks, past the hub."""

from __future__ import annotations

import json
import re
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from ...agent.common.code_store import framed, parts_in
from .. import formats
from ..errors import DevPodError, Unreachable, cause_of
from ..ssh.tickets import url_and_ticket
from ..transport.connection import Connection, Response
from ..transport.hub import Hub, route
from ..transport.network import connect
from .uploading import FIRST_PART_BYTES, USUAL_PART_BYTES, Answer, PartSender, PartTooLarge, Range, Send

if TYPE_CHECKING:
    from .code_snapshot import CodeSnapshot, Upload

_Result = TypeVar("_Result")

# A first disk on a cloud's file service can take half an hour.
_START_SECONDS = 3600.0
_ROUTE_SECONDS = 30.0
_READY_SECONDS = 5.0
# A ticket lasts a minute, and nginx passes it on only once the whole part has arrived.
_TICKET_SECONDS = 10.0
_STALLED_SECONDS = 60.0
_STALLED_TRIES = 4
_REMOVAL_SECONDS = 3600.0
_UPLOADING = "Uploading the snapshot"
# With 408 and 499, nginx and Traefik give up on a body that is slow.
_TRANSIENT_STATUSES = (408, 429, 499, 502, 503, 504)
_TAKES_NO_PARTS = (
    "The snapshot is too large for the way to the hub (413), and the pod that serves your files is too old to "
    "take it in parts. That pod ends after two idle minutes. If the next is as old, ask the hub's operator to "
    "upgrade the sshd image."
)


class FilesPod:
    """Uploads code snapshots and downloads outputs, and starts the files pod for that if need be."""

    def __init__(self, hub: Hub, on_progress: Callable[[str], None]) -> None:
        self._hub = hub
        self._on_progress = on_progress
        self._url = self._ticket = ""
        self._ticket_time, self._renewing = 0.0, threading.Lock()

    def upload(self, code_snapshot: CodeSnapshot) -> tuple[str, int]:
        """Upload what the pod lacks of a code snapshot. Returns its name there, and how many bytes were new."""
        from .code_snapshot import spooled

        self._wait_until_ready()
        try:
            with spooled([code_snapshot.index]) as index:
                self._send(route("code", index.digest), index, lambda count: None)
        except DevPodError as error:
            if error.reason != "old_pod":
                raise
            with spooled(code_snapshot.gzipped(parts_in(code_snapshot.index))) as whole:
                is_new = self._persist(partial(self._send_at_once, whole), lambda: 0, whole.size)
                return whole.digest, whole.size * is_new

        def ask() -> list[str]:
            with self._exchange("GET", route("code", code_snapshot.digest, "lacking")) as response:
                _check(response)
                return b"".join(response.pieces()).decode().split()

        if not (parts := self._persist(ask, lambda: 0, index.size)):
            return code_snapshot.digest, 0
        self._on_progress(_UPLOADING)
        with spooled(map(framed, code_snapshot.gzipped(parts))) as bundle:
            total = formats.size(bundle.size)
            self._send(
                route("code-parts", bundle.digest),
                bundle,
                lambda count: self._on_progress(f"{_UPLOADING}\t{formats.size(count)} of {total}"),
            )
        return code_snapshot.digest, bundle.size

    def list_outputs(self, job_id: str, timeout: float) -> list[tuple[str, str]] | None:
        """The name and version of all that is in a job's output folder."""
        self._wait_until_ready()
        with self._exchange("GET", route("outputs", job_id, "listing"), timeout=timeout) as response:
            if response.status == 404:
                return None
            _check(response)
            return [tuple(json.loads(line)) for line in b"".join(response.pieces()).splitlines()]

    def download_outputs(
        self, job_id: str, wanted: list[tuple[str, str, int]] | None, timeout: float
    ) -> Generator[bytes, None, None]:
        """A tar of the whole folder, or of the `wanted` files, each from an offset if it still has that version."""
        self._wait_until_ready()
        if wanted is None:
            exchange = self._exchange("GET", route("outputs", job_id), timeout=timeout)
        else:
            body = json.dumps(wanted).encode()
            exchange = self._exchange("POST", route("outputs", job_id, "files"), [body], len(body), timeout)
        with exchange as response:
            if response.status == 404:
                raise DevPodError(f"Job {job_id} has no output folder, or it was deleted.", "no_outputs")
            _check(response)
            yield from response.pieces()

    def remove_outputs(self, job_id: str) -> None:
        self._wait_until_ready()
        with self._exchange("DELETE", route("outputs", job_id), timeout=_REMOVAL_SECONDS) as response:
            _check(response)

    def _persist(self, attempt: Callable[[], _Result], arrived: Callable[[], int], size: int) -> _Result:
        """Repeat a step of an upload after cuts, for as long as that gets it further."""
        furthest, stalled, since = 0, 0, time.monotonic()
        while True:
            try:
                if stalled or time.monotonic() - self._ticket_time > _TICKET_SECONDS:
                    self._wait_until_ready()
                return attempt()
            except Unreachable as error:
                if arrived() > furthest:
                    furthest, stalled, since = arrived(), 0, time.monotonic()
                if stalled >= _STALLED_TRIES and time.monotonic() - since > _STALLED_SECONDS:
                    so_far = f"{formats.size(furthest)} of {formats.size(size)}"
                    advice = f"{so_far} arrived. The next submit goes on from there."
                    raise Unreachable(f"{error.message}\n{advice}", error.reason) from error
            time.sleep(min(stalled, 3))
            stalled += 1

    def _send(self, path: str, upload: Upload, on_bytes: Callable[[int], None]) -> None:
        sender = PartSender(upload.file, upload.size, on_bytes)

        def attempt() -> None:
            received = self._received(path) if upload.size > FIRST_PART_BYTES else []
            if not sender.send(received, partial(self._part_connection, path, upload.size)):
                raise _Cut("The pod that serves your files lost a part of the upload. Try again.")

        self._persist(attempt, lambda: sender.arrived, upload.size)

    def _received(self, path: str) -> list[Range]:
        with self._exchange("HEAD", path) as response:
            if response.status in _TRANSIENT_STATUSES:
                _check(response)
            ranges = re.findall(r"([0-9]{1,12})-([0-9]{1,12})", response.headers.get("x-devpod-received", ""))
        return [(int(start), int(end)) for start, end in ranges]

    def _send_at_once(self, archive: Upload) -> bool:
        """Upload a whole archive, as a pod of the first release needs. Returns False if it had it."""
        path = route("snapshots", archive.digest)
        with self._exchange("HEAD", path) as response:
            if response.status == 200:
                return False
        self._on_progress(_UPLOADING)
        archive.file.seek(0)
        pieces = iter(partial(archive.file.read, USUAL_PART_BYTES), b"")
        with self._exchange("PUT", path, pieces, archive.size) as response:
            if response.status == 413:
                raise DevPodError(_TAKES_NO_PARTS, "transfer_refused")
            _check(response)
        return True

    @contextmanager
    def _part_connection(self, path: str, size: int) -> Iterator[Send]:
        """Yield a function that sends parts over one connection, for as long as that stays open."""
        kept: list[Connection] = []

        def send(offset: int, data: bytes) -> Answer:
            with self._renewing:
                if time.monotonic() - self._ticket_time > _TICKET_SECONDS:
                    self._renew_ticket()
            url, began = f"{self._url}-/{path}?offset={offset}&size={size}", time.monotonic()
            connection = kept.pop() if kept else self._connect(url)
            try:
                response = connection.request(
                    "PUT", url, {"X-Devpod-Ticket": self._ticket}, [data], len(data)
                )
                if response.status == 413:
                    raise PartTooLarge("The part is too large.", "transfer_refused")
                if response.status == 404:
                    raise DevPodError("The pod that serves your files takes no parts.", "old_pod")
                if response.status == 401 and time.monotonic() - began > _TICKET_SECONDS:
                    raise _Cut("A part of the upload took longer than its ticket lasts. Try again.")
                _check(response)
                response.body(4096)
                if not response.will_close:
                    kept.append(connection)
                return Answer(is_whole=response.status == 201, kept_connection=bool(kept))
            except OSError as error:
                raise _cut_by(error) from error
            finally:
                if not kept:
                    connection.close()

        try:
            yield send
        finally:
            for connection in kept:
                connection.close()

    def _renew_ticket(self) -> None:
        try:
            self._url, self._ticket = url_and_ticket(self._hub, self._hub.call("POST", "files", {}))
        except DevPodError as error:
            raise (_Cut(error.message, error.reason) if error.reason == "pod_starting" else error) from None
        self._ticket_time = time.monotonic()

    def _connect(self, url: str, timeout: float = 0) -> Connection:
        # A slow disk can keep the pod silent for longer than the hub ever is.
        return connect(url, self._hub.login.ca_file, timeout or self._hub.timeout * 4)

    def _wait_until_ready(self) -> None:
        self._on_progress("Reaching your disks")
        deadline = last_chance = time.monotonic() + _START_SECONDS
        while True:
            try:
                self._renew_ticket()
                deadline = min(deadline, time.monotonic() + _ROUTE_SECONDS)
                with self._exchange("GET", "ready", timeout=_READY_SECONDS) as response:
                    if response.status == 200:
                        return
                raise _Cut(f"The pod that serves your files does not answer ({response.status}). Try again.")
            except DevPodError as error:
                if error.reason == "pod_starting":  # the one that answered before may have gone
                    deadline = last_chance
                    self._on_progress(error.message)
                if not isinstance(error, _Cut) or time.monotonic() > deadline:
                    raise
            time.sleep(0.2)

    @contextmanager
    def _exchange(
        self, method: str, path: str, body: Iterable[bytes] = (), size: int = 0, timeout: float = 0
    ) -> Iterator[Response]:
        url = f"{self._url}-/{path}"
        headers = {"X-Devpod-Ticket": self._ticket, "Connection": "close"}
        with closing(self._connect(url, timeout)) as connection:
            try:
                yield connection.request(method, url, headers, body, size)
            except OSError as error:
                raise _cut_by(error) from error


class _Cut(Unreachable):
    """The hub answers, but its pod did not."""


def _cut_by(error: OSError) -> _Cut:
    return _Cut(f"The transfer was cut short: {cause_of(error)}. Try again.")


def _check(response: Response) -> None:
    if response.status in _TRANSIENT_STATUSES:
        cause = response.explanation() if response.status == 429 else ""
        raise _Cut(
            cause or f"The way to the pod that serves your files was cut ({response.status}). Try again."
        )
    if response.status >= 300:
        raise DevPodError(
            f"The transfer was refused ({response.status}). {response.explanation()}", "transfer_refused"
        )
