"""A job's outputs as its page asks for them: one folder's entries, and one file or folder to download."""

import json
import os
import stat
from collections.abc import Iterator
from heapq import nsmallest
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote_to_bytes

from devpod_spawner.agent.common.archives import BUFFER_BYTES, Item, pack, walk
from devpod_spawner.agent.common.code_folders import not_yet_kept
from devpod_spawner.agent.common.http_port import Exchange
from devpod_spawner.agent.common.tickets import Refusal

MOST_ENTRIES = 1000
# Only a ticket opens anything here, never a cookie, so any page may ask. No answer may become a page itself,
# since this can be the hub's own origin.
HEADERS = {
    "Access-Control-Allow-Origin": "*",
    "Content-Security-Policy": "sandbox allow-downloads; default-src 'none'",
}
PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": "GET, DELETE",
    "Access-Control-Allow-Headers": "X-Devpod-Ticket",
}


class _Outputs:
    """An output folder, with the code folders of ranks that still run in the places that they will have."""

    def __init__(self, folder: Path) -> None:
        self._parts = {PurePosixPath(name): each for name, each in not_yet_kept(folder).items()}
        self._folder = folder
        self._roots = [Path(os.path.realpath(each)) for each in (folder, *self._parts.values())]

    def locate(self, name: PurePosixPath) -> Path | None:
        """Where a name leads, if that is a file or a folder of this job's. A link such as `latest` is followed."""
        running = (part / name.relative_to(at) for at, part in self._parts.items() if name.is_relative_to(at))
        for path in (*running, self._folder / name):
            real = Path(os.path.realpath(path))
            if any(map(real.is_relative_to, self._roots)) and (os.path.isfile(real) or os.path.isdir(real)):
                return real
        return None

    def names_in(self, name: PurePosixPath, path: Path) -> set[str]:
        return {*os.listdir(path), *(at.name for at in self._parts if at.parent == name)}

    def items(self, name: PurePosixPath, path: Path, top: str) -> Iterator[Item]:
        below = {at.relative_to(name): part for at, part in self._parts.items() if name in at.parents}
        for at, part in {PurePosixPath(): path, **below}.items():
            inside = top / at
            yield from (Item(f"{inside}/{each}", f"{part}/{each}") for each, _ in walk(part))


def _asked(exchange: Exchange, outputs: _Outputs) -> tuple[PurePosixPath, Path]:
    """The name in `path`, and where it is. It is percent-encoded once more, as a name need not be UTF-8."""
    name = PurePosixPath(os.fsdecode(unquote_to_bytes(exchange.query.get("path", ""))))
    if name.is_absolute() or ".." in name.parts or "\0" in str(name):
        raise Refusal(HTTPStatus.BAD_REQUEST, "The path must lie in the job's output folder.")
    if (path := outputs.locate(name)) is None:
        gone = "That is no longer in the output folder."
        never = "There is no output folder: the job has not started, or the folder was deleted."
        raise Refusal(HTTPStatus.NOT_FOUND, gone if name.parts else never)
    return name, path


def _readable(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")


def send_folder(exchange: Exchange, folder: Path) -> None:
    """Send the first entries of a folder by name, of those whose names hold `match`, and how many there are."""
    name, path = _asked(exchange, outputs := _Outputs(folder))
    if not path.is_dir():
        raise Refusal(HTTPStatus.BAD_REQUEST, "That is a file, not a folder.")
    match = exchange.query.get("match", "").lower()
    names = [each for each in outputs.names_in(name, path) if match in each.lower()]
    entries = [_entry(outputs, name / each) for each in nsmallest(MOST_ENTRIES, names)]
    with exchange.streaming({"Content-Type": "application/json"}):
        exchange.write(json.dumps({"entries": entries, "total": len(names)}).encode())


def _entry(outputs: _Outputs, name: PurePosixPath) -> dict[str, object]:
    entry: dict[str, object] = {"name": _readable(name.name), "path": quote(os.fsencode(name))}
    try:
        status = path.stat() if (path := outputs.locate(name)) else None
    except FileNotFoundError:  # a job that runs has removed it
        status = None
    if status is None:
        return entry | {"kind": "other"}
    kind = "folder" if stat.S_ISDIR(status.st_mode) else "file"
    return entry | {"kind": kind, "size": status.st_size, "modified": status.st_mtime}


def send_download(exchange: Exchange, folder: Path, job_id: str) -> None:
    """Send a folder as a tar, or a file, or with `limit` only its first bytes."""
    name, path = _asked(exchange, outputs := _Outputs(folder))
    saved_as = name.name or job_id
    if path.is_dir():
        with exchange.streaming(_attachment(f"{saved_as}.tar")):
            pack(outputs.items(name, path, saved_as), exchange, missing_ok=True)
        return
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        left = min(size, exchange.number("limit", size))
        with exchange.streaming(_attachment(saved_as) | {"Content-Length": str(left)}):
            while left:
                if not (chunk := file.read(min(left, BUFFER_BYTES))):
                    raise ConnectionAbortedError("The file has shrunk.")
                exchange.write(chunk)
                left -= len(chunk)


def _attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(_readable(name), safe='')}"}
