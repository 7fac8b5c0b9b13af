"""A rank's way to the user's outputs disk, when it runs on scratch and cannot mount that disk."""

import contextlib
import http.client
import shutil
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from devpod_spawner.agent.common.archives import BadArchive, pack_folder, unpack
from devpod_spawner.agent.common.code_store import BUNDLE_TYPE, CodeStore

SILENCE_SECONDS = 120
RETRY_SECONDS = 0.5


class CollectorError(Exception):
    """A transfer that failed for good, with the HTTP status if the collector refused it."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message.rstrip(".\n"))
        self.status = status


class _Chunks:
    def __init__(self, connection: http.client.HTTPConnection) -> None:
        self._connection = connection

    def write(self, data: bytes) -> None:
        if data:
            self._connection.send(b"%x\r\n%b\r\n" % (len(data), data))


class Collector:
    """A client of the files pod, which serves the code snapshot and stores one rank's outputs."""

    def __init__(
        self, url: str, ticket: str, environment: Mapping[str, str], rank: int, timeout_seconds: float
    ) -> None:
        self._host = urlsplit(url).netloc
        self._headers = {"X-Devpod-Ticket": ticket}
        output_id = environment.get("DEVPOD_OUTPUT_ID") or environment["DEVPOD_JOB_ID"]
        self._outputs = f"/-/outputs/{output_id}?rank={rank}"
        self._timeout_seconds = timeout_seconds

    def get_code_snapshot(self, digest: str, target: Path) -> None:
        """Bring a snapshot to `target` if it is one archive, and else into that folder."""

        def download() -> None:
            with self._get(f"/-/snapshots/{digest}") as answer:
                if answer.getheader("Content-Type") == BUNDLE_TYPE:
                    CodeStore(target.parent).add_bundle(answer)
                    return
                with target.open("wb") as file:
                    shutil.copyfileobj(answer, file)
                if answer.length:
                    raise ConnectionResetError("the download was cut short")

        self._retry(download)

    def restore(self, output_dir: Path) -> None:
        def download() -> None:
            with self._get(self._outputs) as answer:
                unpack(answer, output_dir)

        try:
            self._retry(download)
        except CollectorError as error:
            if error.status != http.client.NOT_FOUND:
                raise

    def send(self, output_dir: Path) -> None:
        def upload() -> None:
            with self._connection() as connection:
                connection.putrequest("PUT", self._outputs)
                for header in {**self._headers, "Transfer-Encoding": "chunked"}.items():
                    connection.putheader(*header)
                connection.endheaders()
                # A collector that stops reading has usually said why.
                with contextlib.suppress(ConnectionError):
                    pack_folder(output_dir, _Chunks(connection))
                    connection.send(b"0\r\n\r\n")
                _checked(connection.getresponse())

        self._retry(upload)

    def _retry(self, transfer: Callable[[], None]) -> None:
        """Retry, since the collector may start late, or restart. The timeout counts from the first failure."""
        deadline = None
        while True:
            try:
                return transfer()
            except BadArchive as error:
                raise CollectorError(str(error)) from error
            except (OSError, http.client.HTTPException, CollectorError) as error:
                if isinstance(error, CollectorError) and error.status != http.client.TOO_MANY_REQUESTS:
                    raise
                deadline = deadline or time.monotonic() + self._timeout_seconds
                if time.monotonic() > deadline or isinstance(error, PermissionError):
                    raise CollectorError(f"the transfer with {self._host} failed ({error})") from error
                time.sleep(RETRY_SECONDS)

    def _connection(self) -> contextlib.AbstractContextManager[http.client.HTTPConnection]:
        return contextlib.closing(http.client.HTTPConnection(self._host, timeout=SILENCE_SECONDS))

    @contextlib.contextmanager
    def _get(self, target: str) -> Iterator[http.client.HTTPResponse]:
        with self._connection() as connection:
            connection.request("GET", target, headers=self._headers)
            with connection.getresponse() as answer:
                yield _checked(answer)


def _checked(answer: http.client.HTTPResponse) -> http.client.HTTPResponse:
    if answer.status >= 300:
        raise CollectorError(answer.read(500).decode(errors="replace"), answer.status)
    return answer
