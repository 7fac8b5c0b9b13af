"""What a tree of files holds, as digests that two trees can be compared by."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

# This folder belongs to the file system, and only root can read it.
LEFT_OUT = b"lost+found"

LARGE_BYTES = 4 * 2**20

# Snapshots' stored checksums depend on it.
_BLOCK = 2**20
_ZEROS = bytes(_BLOCK)


class Survey(NamedTuple):
    """Digests of a tree at one moment."""

    listing: str
    """A digest of what a copy must keep: names, kinds, modes, sizes, times and links."""
    changes: str
    """A digest that differs after any write."""
    last_change_ns: int
    large_files: list[list[bytes]]
    """All the names of each."""


def walk(root: bytes) -> Iterator[tuple[bytes, os.stat_result]]:
    """Paths from `root`, in one order. Sockets and devices hold no data, and are passed over."""
    top, folders = os.path.join(root, b""), [b""]
    while folders:
        folder = folders.pop()
        for name in sorted(os.listdir(top + folder)):
            if (path := folder + name) == LEFT_OUT:
                continue
            status = os.lstat(top + path)
            if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK, stat.S_IFIFO):
                yield path, status
            if stat.S_ISDIR(status.st_mode):
                folders.append(path + b"/")


def survey(root: bytes) -> Survey:
    listing, changes, last_change = hashlib.sha256(), hashlib.sha256(), 0
    first_names: dict[int, bytes] = {}
    large: dict[bytes, list[bytes]] = {}
    for path, status in walk(root):
        detail: object = None
        if stat.S_ISLNK(status.st_mode):
            detail = os.readlink(os.path.join(root, path))
        elif stat.S_ISREG(status.st_mode):
            first_name = first_names.setdefault(status.st_ino, path) if status.st_nlink > 1 else path
            detail = status.st_size, first_name
            if status.st_size >= LARGE_BYTES:
                large.setdefault(first_name, []).append(path)
        # Whole seconds, which every file system keeps.
        listing.update(repr((path, status.st_mode, status.st_mtime_ns // 10**9, detail)).encode())
        changes.update(repr((path, status.st_ino, status.st_ctime_ns, status.st_mtime_ns, detail)).encode())
        last_change = max(last_change, status.st_ctime_ns)
    return Survey(listing.hexdigest(), changes.hexdigest(), last_change, list(large.values()))


def file_digest(path: bytes) -> bytes:
    """A digest of a file's content. Holes are not read, and count the same as zeros that are written out."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        # From the disk itself, and not from what the node remembers of writing it.
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        size, offset = os.fstat(descriptor).st_size, 0
        digest = hashlib.sha256(b"%d:" % size)
        while offset < size and (offset := _next_block_with_data(descriptor, offset, size)) < size:
            block = os.pread(descriptor, min(_BLOCK, size - offset), offset)
            if not _ZEROS.startswith(block):
                digest.update(b"%d:" % offset)
                digest.update(block)
            offset += _BLOCK
        return digest.digest()
    finally:
        os.close(descriptor)


def _next_block_with_data(descriptor: int, offset: int, size: int) -> int:
    try:
        return os.lseek(descriptor, offset, os.SEEK_DATA) // _BLOCK * _BLOCK
    except OSError as error:
        return size if error.errno == errno.ENXIO else offset
