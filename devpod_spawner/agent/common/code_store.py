"""The folder of code snapshots, in which they share what they have in common.

A snapshot is a tar that is cut into parts. Each part is stored once, gzipped, under the SHA-256 of its bytes, and
the snapshot's index lists them in order. Jobs only ever get copies.
"""

import contextlib
import hashlib
import os
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO

from .archives import BadArchive

INDEX, PART, WHOLE = ".index", ".part.gz", ".tar.gz"
BUNDLE_TYPE = "application/x-devpod-parts"
MOST_PART_BYTES = 4 * 2**20
_GZIP = 16 + zlib.MAX_WBITS
_LENGTH_BYTES = 4
# Compressing, hashing and waiting for the disk all let other threads run.
THREADS = 8
_SET_ASIDE = ".pruned"


class Incomplete(Exception):
    """A snapshot's index or one of its parts is gone, or was damaged."""


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def index_of(parts: Iterable[str]) -> bytes:
    return "".join(f"{part}\n" for part in parts).encode()


def parts_in(index: bytes) -> list[str]:
    if not re.fullmatch(rb"([0-9a-f]{64}\n)+", index):
        raise BadArchive("an index must have one SHA-256 on each line")
    return index.decode().split()


def compressed(part: bytes) -> bytes:
    compressor = zlib.compressobj(3, wbits=_GZIP)
    return compressor.compress(part) + compressor.flush()


def framed(data: bytes) -> bytes:
    """One item of a bundle, in which several travel as one upload or download."""
    return len(data).to_bytes(_LENGTH_BYTES, "big") + data


def unframed(bundle: IO[bytes]) -> Iterator[bytes]:
    while head := bundle.read(_LENGTH_BYTES):
        length = int.from_bytes(head, "big")
        if not 0 < length <= 2 * MOST_PART_BYTES or len(data := bundle.read(length)) < length:
            raise BadArchive("it was cut short")
        yield data


class CodeStore:
    """One user's code snapshots. Any number of pods may use the folder at once, with no lock."""

    def __init__(self, folder: Path, mode: int = 0o666) -> None:
        self._folder, self._mode = folder, mode

    def has_index(self, digest: str) -> bool:
        return self._path(digest, INDEX).is_file()

    def add_index(self, index: bytes) -> None:
        """Begin a snapshot, or renew it. This comes before `lacks`, since it keeps the parts from being pruned."""
        parts_in(index)
        self._write(self._path(digest_of(index), INDEX), index)

    def add_parts(self, parts: Iterator[bytes]) -> None:
        """Store gzipped parts, each under the name that its content gives it."""
        from concurrent.futures import ThreadPoolExecutor

        def add(part: bytes) -> None:
            self._write(self._path(digest_of(_expanded(part)), PART), part)

        with ThreadPoolExecutor(THREADS) as pool:
            while some := list(islice(parts, THREADS)):
                list(pool.map(add, some))

    def lacks(self, digest: str) -> list[str]:
        """The parts that a snapshot still needs."""
        parts = dict.fromkeys(self.parts(digest))
        return [part for part in parts if not os.path.exists(f"{self._folder}/{part}{PART}")]

    def parts(self, digest: str) -> list[str]:
        path = self._path(digest, INDEX)
        try:
            index = path.read_bytes()
        except FileNotFoundError:
            raise Incomplete("gone") from None
        if digest_of(index) != digest:
            raise Incomplete("damaged")
        renew(path)
        return parts_in(index)

    def read(self, digest: str) -> Iterator[bytes]:
        """The snapshot's tar. Damaged parts are removed, or every later snapshot would share them."""
        parts = self.parts(digest)
        for place, part in enumerate(parts):
            try:
                yield self._read_part(part)
            except Incomplete:
                for other in parts[place:]:
                    with contextlib.suppress(Incomplete):
                        self._read_part(other)
                raise

    def bundle(self, digest: str) -> Iterator[bytes]:
        """The snapshot for `add_bundle` of another store: its index, and then its parts."""
        yield framed(index_of(parts := self.parts(digest)))
        for part in dict.fromkeys(parts):
            yield framed(self._path(part, PART).read_bytes())

    def add_bundle(self, bundle: IO[bytes]) -> None:
        items = unframed(bundle)
        self.add_index(next(items, b""))
        self.add_parts(items)

    def prune(self, unused_since: float, keep: Collection[str] = ()) -> None:
        """Remove the snapshots that were last submitted or run before a time, and the parts that only they had."""
        for path in (*self._folder.glob(f"*{INDEX}"), *self._folder.glob(f"*{WHOLE}")):
            with contextlib.suppress(FileNotFoundError):
                if path.name.partition(".")[0] not in keep and path.stat().st_mtime < unused_since:
                    self._set_aside(path)
        for path in self._unlisted(list(self._folder.glob(f"*{PART}"))):
            self._set_aside(path)
        # A submit may have counted on any of these just now. It wrote its index first, so a second look tells.
        for kinds in ((INDEX, WHOLE), (PART,)):
            aside = [path for kind in kinds for path in self._folder.glob(f"*{kind}{_SET_ASIDE}")]
            unlisted = set(self._unlisted(aside))
            for path in aside:
                with contextlib.suppress(FileNotFoundError):
                    if path in unlisted and (PART in kinds or path.stat().st_mtime < unused_since):
                        path.unlink()
                    else:
                        path.replace(path.with_suffix(""))

    def _unlisted(self, paths: Sequence[Path]) -> list[Path]:
        listed: set[str] = set()
        for index in self._folder.glob(f"*{INDEX}") if paths else ():
            with contextlib.suppress(FileNotFoundError):
                listed.update(index.read_bytes().decode(errors="replace").split())
        return [path for path in paths if path.name.partition(".")[0] not in listed]

    @staticmethod
    def _set_aside(path: Path) -> None:
        with contextlib.suppress(FileNotFoundError):
            path.replace(f"{path}{_SET_ASIDE}")

    def _path(self, digest: str, kind: str) -> Path:
        return self._folder / f"{digest}{kind}"

    def _read_part(self, part: str) -> bytes:
        path = self._path(part, PART)
        try:
            if digest_of(data := _expanded(path.read_bytes())) == part:
                return data
        except FileNotFoundError:
            raise Incomplete("incomplete") from None
        except BadArchive:
            pass
        path.unlink(missing_ok=True)
        raise Incomplete("damaged")

    def _write(self, path: Path, data: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        # Named as an upload is, so that the files pod removes one that a crash has left.
        draft = path.with_name(f".upload-{os.urandom(8).hex()}.tmp")
        try:
            with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, self._mode)) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def renew(path: Path) -> None:
    """Note that a snapshot is in use, for `prune`."""
    with contextlib.suppress(OSError):
        os.utime(path)


def _expanded(part: bytes) -> bytes:
    expander = zlib.decompressobj(_GZIP)
    with contextlib.suppress(zlib.error):
        data = expander.decompress(part, MOST_PART_BYTES)
        if expander.eof:
            return data
    raise BadArchive("a part is not gzip, or holds over 4 MiB")
