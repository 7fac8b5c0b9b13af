"""The files pod: code goes up and outputs come down through it, so that their bytes pass the hub by."""

import errno
import json
import os
import re
import shutil
import signal
import stat
import time
from collections.abc import Callable
from functools import lru_cache
from http import HTTPStatus
from itertools import islice
from pathlib import Path

from devpod_spawner.agent.common.archives import (
    BUFFER_BYTES,
    BadArchive,
    Item,
    pack,
    pack_folder,
    unpack,
    version_of,
    walk,
)
from devpod_spawner.agent.common.code_folders import not_yet_kept, running_place
from devpod_spawner.agent.common.code_store import BUNDLE_TYPE, WHOLE, CodeStore, Incomplete, renew, unframed
from devpod_spawner.agent.common.http_port import Exchange, HttpPort
from devpod_spawner.agent.common.job_log import LogReader, log_file
from devpod_spawner.agent.common.limits import Slots
from devpod_spawner.agent.common.log_stream import send_log
from devpod_spawner.agent.common.report import STOP_SIGNALS, log
from devpod_spawner.agent.common.sockets import AGENT_PORT, listen_everywhere, serve_in_background
from devpod_spawner.agent.common.tickets import Refusal, TicketChecker
from devpod_spawner.agent.storage import browsing
from devpod_spawner.agent.storage.uploads import Uploads

MAX_TRANSFERS = 32
MAX_CODE_SNAPSHOT_BYTES = 210 * 2**20
MAX_REQUEST_BYTES = 2**20
LINES_AT_ONCE = 200
# An ingress may give an answer's headers 4 KiB.
MAX_RANGES = 100
JOB_ID = re.compile(r"[a-z0-9]{1,40}(-[0-9]{1,9})?")
DIGEST = re.compile(r"[0-9a-f]{64}")
RANK_LOG = re.compile(r"logs/attempt-\d+/rank-\d+\.log")
LOG_FOLDER = re.compile(r"logs(/attempt-\d+)?")
RANK_FOLDER = re.compile(r"rank-[1-9]\d*")


def run_files_server() -> int:
    server = FilesServer(Path(os.environ["DEVPOD_OUTPUTS"]), Path(os.environ["DEVPOD_SNAPSHOTS"]))
    serve_in_background(listen_everywhere(AGENT_PORT), HttpPort(server.serve, takes_form_tickets=True).serve)
    log("ready")
    server.uploads.sweep()
    if unused_since := os.environ.get("DEVPOD_CODE_UNUSED_SINCE"):
        try:
            server.code.prune(float(unused_since), os.environ["DEVPOD_CODE_IN_USE"].split())
        except OSError as error:  # the transfer matters more
            log(f"old code could not be removed: {error}")
    idle_limit = float(os.environ.get("DEVPOD_IDLE_SECONDS", 0)) or float("inf")
    while not signal.sigtimedwait(STOP_SIGNALS, 0.5) and server.idle_seconds() < idle_limit:
        pass
    return 0


class FilesServer:
    """Serves one user's code snapshots, outputs and logs to those who hold a ticket."""

    def __init__(self, outputs: Path, code_snapshots: Path) -> None:
        self._outputs = outputs
        self._code_snapshots = code_snapshots
        self.code = CodeStore(code_snapshots, 0o600)
        self.uploads = Uploads(code_snapshots)
        self._tickets = TicketChecker.of_this_pod()
        self._transfers = Slots(MAX_TRANSFERS, "transfers")
        self._last_use = time.monotonic()

    def idle_seconds(self) -> float:
        return 0 if self._transfers.taken else time.monotonic() - self._last_use

    def serve(self, exchange: Exchange) -> None:
        exchange.added_headers = browsing.HEADERS
        if exchange.method == "OPTIONS":
            exchange.answer(HTTPStatus.OK, "Send a ticket.", browsing.PREFLIGHT_HEADERS)
            return
        if exchange.operation == ["ready"]:
            if not exchange.is_from_outside:
                self._last_use = time.monotonic()
            exchange.answer(HTTPStatus.OK, "Ready.")
            return
        use = "logs" if exchange.operation == ["log"] else "files"
        job = self._tickets.check(exchange.ticket, use, time.time()).job
        if job is not None and not _is_for_job(exchange, job):
            raise Refusal(HTTPStatus.FORBIDDEN, "The ticket is for one job's files alone.")
        with self._transfers.taking_one():
            try:
                self._route(exchange)
            except BadArchive as error:
                raise Refusal(HTTPStatus.BAD_REQUEST, f"The archive cannot be unpacked: {error}.") from error
            except Incomplete as error:
                raise Refusal(
                    HTTPStatus.NOT_FOUND, f"The snapshot is {error}. Submit the job again."
                ) from error
            except (ConnectionError, TimeoutError):
                raise
            except OSError as error:
                raise _disk_refusal(error) from error
            finally:
                self._last_use = time.monotonic()

    def _route(self, exchange: Exchange) -> None:
        match exchange.method, exchange.operation:
            case "PUT", ["code", digest]:
                self._receive(exchange, digest, lambda file: self.code.add_index(_read_index(file)))
            case "GET", ["code", digest, "lacking"]:
                exchange.answer(HTTPStatus.OK, "\n".join(self.code.lacks(_checked(digest))))
            case "HEAD", ["code" | "code-parts", digest]:
                self._tell_received(exchange, _checked(digest))
            case "PUT", ["code-parts", digest]:
                self._receive(exchange, digest, self._add_parts)
            case "GET" | "HEAD", ["snapshots", digest]:
                self._send_code_snapshot(exchange, _checked(digest))
            case "PUT", ["snapshots", digest]:
                self._receive(exchange, digest, lambda file: file.replace(self._archive(digest)))
            case "GET", ["outputs", job_id]:
                _send_outputs(exchange, self._folder(job_id))
            case "GET", ["outputs", job_id, "listing"]:
                _send_listing(exchange, _existing(self._folder(job_id)))
            case "POST", ["outputs", job_id, "files"]:
                _send_chosen(exchange, _existing(self._folder(job_id)))
            case "GET", ["outputs", job_id, "folder"]:
                browsing.send_folder(exchange, self._folder(job_id))
            case "GET" | "POST", ["outputs", job_id, "download"]:
                browsing.send_download(exchange, self._folder(job_id), job_id)
            case "PUT", ["outputs", job_id]:
                _receive_outputs(exchange, self._folder(job_id))
            case "DELETE", ["outputs", job_id]:
                _remove_outputs(exchange, self._folder(job_id))
            case "GET", ["log"]:
                folder = self._folder(exchange.query.get("job", ""))
                file = log_file(folder, exchange.number("attempt"), exchange.number("rank"))
                if not file.is_file():
                    raise Refusal(HTTPStatus.NOT_FOUND, "That log is not in the job's output folder.")
                send_log(exchange, LogReader(file, spool=None), lambda: False)
            case _:
                raise Refusal(HTTPStatus.NOT_FOUND, "The files pod has no such operation.")

    def _archive(self, digest: str) -> Path:
        """Where a snapshot is that came as one archive."""
        return self._code_snapshots / f"{digest}{WHOLE}"

    def _send_code_snapshot(self, exchange: Exchange, digest: str) -> None:
        if self.code.has_index(digest):
            for _checked_part in self.code.read(digest):
                pass
            with exchange.streaming({"Content-Type": BUNDLE_TYPE}):
                for item in self.code.bundle(digest) if exchange.method == "GET" else ():
                    exchange.write(item)
        elif (path := self._archive(digest)).is_file():
            renew(path)
            with (
                path.open("rb") as file,
                exchange.streaming({"Content-Length": str(os.fstat(file.fileno()).st_size)}),
            ):
                while exchange.method == "GET" and (chunk := file.read(BUFFER_BYTES)):
                    exchange.write(chunk)
        else:
            self._tell_received(exchange, digest)

    def _tell_received(self, exchange: Exchange, digest: str) -> None:
        ranges = ",".join(f"{start}-{end}" for start, end in self.uploads.received(digest)[:MAX_RANGES])
        message = "There is no such snapshot. Submit the job again."
        exchange.answer(HTTPStatus.NOT_FOUND, message, {"X-Devpod-Received": ranges or "0-0"})

    def _receive(self, exchange: Exchange, digest: str, store: Callable[[Path], object]) -> None:
        """Take the body as the part at `offset` of an upload of `size` bytes, by default all of it."""
        _checked(digest)
        if not (length := exchange.header("content-length")) or exchange.header("transfer-encoding"):
            raise Refusal(HTTPStatus.LENGTH_REQUIRED, "A snapshot needs a Content-Length.")
        if (
            int(length) > MAX_CODE_SNAPSHOT_BYTES
            or (size := exchange.number("size", int(length))) > MAX_CODE_SNAPSHOT_BYTES
        ):
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "A snapshot may be 210 MiB at most.")
        offset = exchange.number("offset", 0)
        if not size or offset + int(length) > size:
            raise Refusal(HTTPStatus.BAD_REQUEST, "The part must lie within the snapshot's size.")
        if self.uploads.receive(exchange, offset, size, digest, store):
            exchange.answer(HTTPStatus.CREATED, "Stored.")
        else:
            exchange.answer(HTTPStatus.ACCEPTED, "Send the rest.")

    def _add_parts(self, bundle: Path) -> None:
        with bundle.open("rb") as file:
            self.code.add_parts(unframed(file))

    def _folder(self, job_id: str) -> Path:
        if not JOB_ID.fullmatch(job_id):
            raise Refusal(HTTPStatus.BAD_REQUEST, "That is not a job's id.")
        return self._outputs.joinpath(*job_id.split("-"))


def _is_for_job(exchange: Exchange, job: str) -> bool:
    reads_code = exchange.method == "GET" and exchange.operation[:1] == ["snapshots"]
    return reads_code or (exchange.operation == ["outputs", job] and exchange.method != "DELETE")


def _disk_refusal(error: OSError) -> Refusal:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Refusal(
            HTTPStatus.INSUFFICIENT_STORAGE, "Your outputs disk is full. Delete files, then try again."
        )
    return Refusal(
        HTTPStatus.INTERNAL_SERVER_ERROR, f"Your outputs disk failed for uid {os.getuid()}: {error}."
    )


def _checked(digest: str) -> str:
    if not DIGEST.fullmatch(digest):
        raise Refusal(HTTPStatus.BAD_REQUEST, "A snapshot's name is its SHA-256, in lower-case hex.")
    return digest


def _read_index(file: Path) -> bytes:
    if file.stat().st_size > MAX_REQUEST_BYTES:
        raise Refusal(HTTPStatus.BAD_REQUEST, "A snapshot's index may be 1 MiB at most.")
    return file.read_bytes()


def _existing(folder: Path) -> Path:
    if not folder.is_dir():
        raise Refusal(
            HTTPStatus.NOT_FOUND, "The job has no output folder: it never started, or that was deleted."
        )
    return folder


def _send_listing(exchange: Exchange, folder: Path) -> None:
    parts = {"": folder} | {f"{name}/": each for name, each in not_yet_kept(folder).items()}
    lines = (
        json.dumps([prefix + name, version_of(status)]) + "\n"
        for prefix, part in parts.items()
        for name, status in walk(part)
    )
    with exchange.streaming({"Content-Type": "application/jsonl"}):
        while some := "".join(islice(lines, LINES_AT_ONCE)):
            exchange.write(some.encode())


def _send_chosen(exchange: Exchange, folder: Path) -> None:
    body = b""
    while len(body) <= MAX_REQUEST_BYTES and (chunk := exchange.read(BUFFER_BYTES)):
        body += chunk
    folder = folder.resolve()
    try:
        wanted = [
            (str(name), str(version), max(0, int(offset))) for name, version, offset in json.loads(body)
        ]
        if any("\0" in name or name.startswith("/") or ".." in name.split("/") for name, _, _ in wanted):
            raise ValueError
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        message = (
            "The body must list names in the folder, each with a version and an offset, in at most 1 MiB."
        )
        raise Refusal(HTTPStatus.BAD_REQUEST, message) from error

    running = not_yet_kept(folder)

    def locate(name: str) -> str:
        for prefix, part in running.items():
            if name.startswith(f"{prefix}/") and os.path.lexists(path := f"{part}{name[len(prefix) :]}"):
                return os.path.normpath(path)
        return os.path.normpath(f"{folder}/{name}")

    @lru_cache(1)
    def is_past_no_link(parent: str) -> bool:
        return os.path.realpath(parent) == parent

    items = (Item(name, locate(name), version, offset) for name, version, offset in wanted)
    past_no_link = (each for each in items if is_past_no_link(os.path.dirname(each.path)))
    with exchange.streaming({"Content-Type": "application/x-tar"}):
        pack(past_no_link, exchange, missing_ok=True)


def _send_outputs(exchange: Exchange, folder: Path) -> None:
    """Send a tar of the outputs. With `rank`, only what that rank sent earlier, under the names that it gave."""
    rank = exchange.number("rank") if "rank" in exchange.query else None
    folder = _existing(folder / f"rank-{rank}" if rank else folder)
    with exchange.streaming({"Content-Type": "application/x-tar"}):
        pack_folder(
            folder,
            exchange,
            lambda name: rank == 0 and (RANK_LOG.fullmatch(name) or RANK_FOLDER.fullmatch(name)),
        )


def _remove_outputs(exchange: Exchange, folder: Path) -> None:
    """Remove an output folder, and the code that a lost node left beside it. No link is followed."""
    for each in (folder, running_place(folder, 0).parent):
        if each.is_symlink():
            each.unlink()
        elif each.exists():
            for name, status in walk(each):
                if (
                    stat.S_ISDIR(status.st_mode) and ~status.st_mode & stat.S_IRWXU
                ):  # as in Go's and git's caches
                    (each / name).chmod(stat.S_IRWXU)
            shutil.rmtree(each)
    exchange.answer(HTTPStatus.OK, "Removed.")


def _receive_outputs(exchange: Exchange, folder: Path) -> None:
    rank = exchange.number("rank")

    def place(name: str) -> str | None:
        if LOG_FOLDER.fullmatch(name):
            return None
        return name if rank == 0 or RANK_LOG.fullmatch(name) else f"rank-{rank}/{name}"

    unpack(exchange, folder, place)
    exchange.answer(HTTPStatus.OK, "Stored.")
