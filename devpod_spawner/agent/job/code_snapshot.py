"""Unpacking the frozen copy of a job's code."""

import gzip
import hashlib
import zlib
from collections.abc import Callable
from pathlib import Path

from devpod_spawner.agent.common.archives import BUFFER_BYTES, BadArchive, unpack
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
    try:
        if digest_of(archive) != digest:
            raise CannotStart(f"The code snapshot {archive} is damaged; delete it and submit the job again.")
        with archive.open("rb") as file:
            unpack(gzip.GzipFile(fileobj=file), folder, place, mtime)
    except FileNotFoundError as error:
        raise CannotStart(f"The code snapshot {archive} is gone; submit the job again.") from error
    except (EOFError, gzip.BadGzipFile, zlib.error, BadArchive) as error:
        raise CannotStart(f"The code snapshot cannot be unpacked: {error}.") from error
