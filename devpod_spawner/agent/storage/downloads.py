"""Listing a source, and filling a folder from it: S3 (rclone), a server with SSH (rsync), or HTTP."""

import calendar
import hashlib
import http.client
import json
import os
import re
import shlex
import string
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.report import log
from devpod_spawner.agent.init.key_modes import restore_key_modes

HTTP_TRIES = 3
SILENCE_SECONDS = 120
RSYNC_NOT_A_FOLDER = 23
_LISTED_BY_RSYNC = re.compile(rb".[fL][^|]*\|(\d+)\|([^|]+)\|(.+)\n")
_RSYNCS_ESCAPE = re.compile(rb"\\#([0-7]{3})")


class DownloadError(Exception):
    """A source could not be listed or fetched. `code` is the exit code of the program that failed."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


class Source(NamedTuple):
    """Where a job's data comes from."""

    url: str
    sha256: str | None
    endpoint: str | None

    def __str__(self) -> str:
        return self.url.partition("?")[0]  # a signed address has its secret there

    @property
    def file_name(self) -> str:
        name = unquote(urlsplit(self.url).path).rpartition("/")[2]
        return name if name.strip(".") and "\0" not in name else "data"

    @property
    def scheme(self) -> str:
        return urlsplit(self.url).scheme

    @property
    def identities(self) -> list[str]:
        """Texts by which to recognise the source later. One match is enough: a file may move, or change in place."""
        if self.sha256:
            return [f"{self.sha256.lower()} {self.file_name}", str(self)]
        return [f"{self.url.rstrip('/')} {(self.endpoint or '').rstrip('/')}"]

    def was_fetched_as(self, version: str, file: os.stat_result, at: float) -> bool:
        """Whether a file that was fetched at some time is the listed version."""
        if self.sha256:
            return file.st_mtime <= at
        size, changed_at = map(float, version.split())
        # S3 lists when an object was written, and rsync keeps a file's time.
        is_as_old = (
            max(changed_at, file.st_mtime) <= at if self.scheme == "s3" else changed_at == int(file.st_mtime)
        )
        return size == file.st_size and is_as_old


def list_source(source: Source) -> dict[str, str]:
    """Each file's version: its size and time, or the checksum that an HTTP source is pinned to."""
    if source.sha256:
        return {source.file_name: source.sha256.lower()}
    with tempfile.TemporaryFile() as listing, tempfile.TemporaryDirectory() as empty:
        if source.scheme == "s3":
            options = ["--recursive", "--files-only", "--no-mimetype", "--use-server-modtime"]
            _rclone(source, ["lsjson", *options], [], listing)
        else:
            _rsync(source, Path(empty), ["--dry-run", "--out-format=%i|%l|%M|%n"], listing)
        listing.seek(0)
        return dict(_read_rclones(listing) if source.scheme == "s3" else _read_rsyncs(listing))


def _read_rclones(listing: Iterable[bytes]) -> Iterator[tuple[str, str]]:
    for line in listing:  # an array, with one entry on each line
        if line.startswith(b"{"):
            entry = json.loads(line.rstrip(b",\n"))
            fraction = re.search(r"\.\d+", entry["ModTime"])
            whole = datetime.fromisoformat(re.sub(r"\.\d+", "", entry["ModTime"]).replace("Z", "+00:00"))
            yield entry["Path"], f"{entry['Size']} {whole.timestamp():.0f}{fraction[0] if fraction else ''}"


def _read_rsyncs(listing: Iterable[bytes]) -> Iterator[tuple[str, str]]:
    for line in listing:
        if match := _LISTED_BY_RSYNC.fullmatch(line):
            size, changed_at, name = match.groups()
            name = _RSYNCS_ESCAPE.sub(lambda escape: bytes([int(escape[1], 8)]), name)
            yield os.fsdecode(name), f"{int(size)} {_seconds(changed_at)}"


@lru_cache(maxsize=1024)  # a dataset's files were mostly written in the same few seconds
def _seconds(listed: bytes) -> int:
    return calendar.timegm(tuple(map(int, re.findall(rb"\d+", listed))))


def download(source: Source, folder: Path, only: list[str] | None = None) -> None:
    """Make `folder` a copy of the source, or add `only` some of its files."""
    if source.sha256:
        _over_http(source, folder)
        return
    with tempfile.NamedTemporaryFile() as names:
        names.writelines(
            os.fsencode(name) + (b"\n" if source.scheme == "s3" else b"\0") for name in only or ()
        )
        names.flush()
        if source.scheme == "s3":
            progress = ["--stats=30s", "--stats-one-line", "--stats-log-level=NOTICE"]
            action = ["copy", "--no-traverse", f"--files-from-raw={names.name}"] if only else ["sync"]
            _rclone(source, [*action, *progress], [str(folder)])
        else:
            _rsync(source, folder, ["--from0", f"--files-from={names.name}"] if only else ["--delete"])


def _rclone(
    source: Source, action: list[str], destination: list[str], output: IO[bytes] | None = None
) -> None:
    given = dict(os.environ)
    endpoint = source.endpoint or given.get("AWS_ENDPOINT_URL_S3") or given.get("AWS_ENDPOINT_URL")
    has_keys = {"AWS_ACCESS_KEY_ID", "AWS_PROFILE", "AWS_WEB_IDENTITY_TOKEN_FILE"} & given.keys()
    signed = has_keys or Path.home().joinpath(".aws/credentials").is_file()
    settings = {
        "RCLONE_CONFIG": os.devnull,
        "RCLONE_S3_PROVIDER": "Other" if endpoint else "AWS",
        "RCLONE_S3_ENDPOINT": endpoint,
        "RCLONE_S3_REGION": given.get("AWS_REGION") or given.get("AWS_DEFAULT_REGION"),
        "RCLONE_S3_ENV_AUTH": "true" if signed else "false",
        "RCLONE_CA_CERT": given.pop("AWS_CA_BUNDLE", None),  # rclone fails under that name
        "RCLONE_TRANSFERS": "8",
        "RCLONE_LOW_LEVEL_RETRIES": "4",
        "RCLONE_CONTIMEOUT": "20s",
    }
    environment = {name: value for name, value in settings.items() if value} | given
    # The node's own role is not the user's.
    environment["AWS_EC2_METADATA_DISABLED"] = "true"
    try:
        _run(["rclone", *action, f":s3:{source.url[len('s3://') :]}", *destination], environment, output)
    except DownloadError as error:
        if re.search(r"AccessDenied|Forbidden|InvalidAccessKeyId|SignatureDoesNotMatch", str(error)):
            hint = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY with `devpodctl secret set`"
            raise DownloadError(f"the server refused access; {hint} ({error})") from error
        raise


def _rsync(source: Source, folder: Path, action: list[str], output: IO[bytes] | None = None) -> None:
    url, home = urlsplit(source.url), Path.home()
    host = f"[{url.hostname}]" if ":" in (url.hostname or "") else url.hostname
    user = f"{unquote(url.username)}@" if url.username else ""
    remote = f"{user}{host}:{re.sub('^/~/', '', unquote(url.path)).rstrip('/') or url.path or '.'}"
    restore_key_modes(home)
    options = [
        "BatchMode=yes",
        "StrictHostKeyChecking=accept-new",
        "ConnectTimeout=20",
        "ServerAliveInterval=30",
    ]
    options += [f"Port={url.port}"] if url.port else []
    with tempfile.TemporaryDirectory() as scratch:
        if key := os.environ.get("SSH_PRIVATE_KEY"):
            replace_file(Path(scratch, "key"), key.replace("\r\n", "\n").strip() + "\n")
            options.append(f"IdentityFile={scratch}/key")
        # ssh needs a passwd entry, and finds ~/.ssh through it.
        replace_file(Path(scratch, "passwd"), f"dev:x:{os.getuid()}:{os.getgid()}::{home}:/bin/sh\n")
        replace_file(Path(scratch, "group"), f"dev:x:{os.getgid()}:\n")
        environment = os.environ | {
            "TZ": "UTC",  # of the times in a listing
            "LD_PRELOAD": "libnss_wrapper.so",
            "NSS_WRAPPER_PASSWD": f"{scratch}/passwd",
            "NSS_WRAPPER_GROUP": f"{scratch}/group",
        }
        ssh = shlex.join(["ssh", *(f"-o{option}" for option in options)])
        rsync = ["rsync", "-rlpt", "--chmod=Du+w", *action, "--partial", f"--rsh={ssh}", "--"]
        try:
            _run([*rsync, f"{remote}/", f"{folder}/"], environment, output)
        except DownloadError as error:
            if "Permission denied (" in str(error):
                hint = "put a key in ~/.ssh, or run `devpodctl secret set SSH_PRIVATE_KEY`"
                raise DownloadError(f"the server refused the login; {hint} ({error})") from error
            if error.code != RSYNC_NOT_A_FOLDER or "Not a directory" not in str(error):
                raise
            _run([*rsync[:-1], "--copy-links", "--", remote, f"{folder}/"], environment, output)


def _over_http(source: Source, folder: Path) -> None:
    file = folder / source.file_name
    for tries_left in reversed(range(HTTP_TRIES)):
        try:
            found = _fetch(source.url, file)
            break
        except (urllib.error.URLError, http.client.HTTPException, ConnectionError, TimeoutError) as error:
            if not tries_left or (isinstance(error, urllib.error.HTTPError) and error.code < 500):
                raise DownloadError(str(error).replace(source.url, str(source))) from error
            time.sleep(1)
    if found != (source.sha256 or "").lower():
        file.unlink()
        raise DownloadError(f"its sha256 is {found}, not the one given; check the address and the checksum")


def _fetch(url: str, file: Path) -> str:
    checksum = hashlib.sha256()
    request = urllib.request.Request(
        quote(url, safe=string.punctuation), headers={"User-Agent": "devpod-spawner"}
    )
    with urllib.request.urlopen(request, timeout=SILENCE_SECONDS) as answer, file.open("wb") as output:
        while chunk := answer.read(2**20):
            checksum.update(chunk)
            output.write(chunk)
        if answer.length:
            raise ConnectionResetError(f"the download stopped {answer.length:,} bytes short")
    return checksum.hexdigest()


def _run(command: list[str], environment: dict[str, str], output: IO[bytes] | None) -> None:
    """Run a program, with its messages in the log and its first complaint in the error."""
    complaint = last = ""
    with subprocess.Popen(
        command,
        env=environment,
        stdout=output or subprocess.PIPE,
        stderr=subprocess.PIPE if output else subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        try:
            for line in filter(None, map(str.strip, process.stdout or process.stderr or ())):
                log(last := line)
                if not complaint and re.search(r"error|fail|denied|^ssh: |not found", line, re.IGNORECASE):
                    complaint = line
        except BaseException:
            process.terminate()
            raise
    if process.returncode:
        message = re.sub(r"^[\d/]+ [\d:]+ ", "", complaint or last or f"{command[0]} failed")
        raise DownloadError(message[:600], process.returncode)
