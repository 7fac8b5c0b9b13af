"""Unpacking the frozen copy of a job's code."""

import gzip
import hashlib
import zlib
from collections.abc import Callable
from pathlib import Path

from devpod_spawner.agent.common.archives import BUFFER_BYTES, BadArchive, Pieces, unpack
from devpod_spawner.agent.common.code_store import CodeStore, Incomplete, renew
from devpod_spawner.agent.common.report import CannotStart


def digest_of(archive: Path) -> str:
    checksum = hashlib.sha256()
    with archive.open("rb") as file:
        while chunk := file.read(BUFFER_BYTES):
            checksum.update(chunk)
    return checksum.hexdigest()


def unpack_code_snapshot(
    archive: Path, digest: str, folder: Path, place: Callable[[str], str | None], mtime: float
) -> None:
    """Unpack a snapshot that is one whole `archive`, or else is in parts in that archive's folder."""
    try:
        if not archive.exists():
            unpack(Pieces(CodeStore(archive.parent).read(digest)), folder, place, mtime)
            return
        if digest_of(archive) != digest:
            raise CannotStart(f"The code snapshot {archive} is damaged; delete it and submit the job again.")
        renew(archive)
        with gzip.open(archive) as file:
            unpack(file, folder, place, mtime)
    except Incomplete as error:
        raise CannotStart(
            f"The code snapshot {digest[:12]} in {archive.parent} is {error}; submit the job again."
        ) from error
    except (EOFError, gzip.BadGzipFile, zlib.error, BadArchive) as error:
        raise CannotStart(f"The code snapshot cannot be unpacked: {error}.") from error
