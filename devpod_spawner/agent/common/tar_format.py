"""The bytes of a POSIX tar stream: ustar headers, and PAX records for what does not fit in them.

tarfile spends longer on each header than the disk does on a small file, which made copies of source trees
several times slower than rsync's.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from typing import Any, Protocol

BUFFER_BYTES = 128 * 1024
FILE, LINK, FOLDER = b"0", b"2", b"5"
BLOCK_BYTES = 512
END = bytes(2 * BLOCK_BYTES)
_PAX = b"x"
_MOST_PAX_BYTES = 2**20
_NAME_BYTES = 100
_LARGEST_NUMBER = 8**11 - 1
# Name, mode, owner and group, size, time, checksum, kind, link, magic, and the folder of a long name.
_HEADER = struct.Struct("100s8s16s12s12s8sc100s8s80x155s12x")
_MAGIC, _ROOT = b"ustar\x0000", b"0000000\0" * 2
_CHECKSUM, _BLANK_CHECKSUM = slice(148, 156), b" " * 8
_ADLER_BASE = 65521


class Source(Protocol):
    """Where bytes are read from."""

    def read(self, size: int, /) -> bytes: ...


class BadArchive(Exception):
    """The archive is malformed or cut short."""


class Member:
    """One header. `records` are its PAX records."""

    __slots__ = ("kind", "link", "mode", "mtime", "name", "records", "size")

    def __init__(
        self, name: str, kind: bytes, mode: int, mtime: float, size: int = 0, link: str = ""
    ) -> None:
        self.name, self.kind, self.mode, self.mtime, self.size, self.link = (
            name,
            kind,
            mode,
            mtime,
            size,
            link,
        )
        self.records: dict[str, str] = {}

    def header(self) -> bytes:
        name, link, size, mtime = _encoded(self.name), _encoded(self.link), self.size, int(self.mtime)
        records = {key: value.encode() for key, value in self.records.items()}
        if len(name) > _NAME_BYTES or not name.isascii():
            records["path"] = name
        if len(link) > _NAME_BYTES or not link.isascii():
            records["linkpath"] = link
        if size > _LARGEST_NUMBER:
            records["size"], size = b"%d" % size, 0
        if not 0 <= mtime <= _LARGEST_NUMBER:
            records["mtime"], mtime = b"%d" % mtime, 0
        block = _block(name, self.kind, self.mode, mtime, size, link)
        if not records:
            return block
        body = b"".join([_record(key, value) for key, value in records.items()])
        return _block(b"././@PaxHeader", _PAX, 0, 0, len(body), b"") + body + padding(len(body)) + block


def padding(size: int) -> bytes:
    return bytes(-size % BLOCK_BYTES)


def members(source: Source) -> Iterator[tuple[Member, Iterator[bytes]]]:
    """Each member with the pieces of its content, which can be read until the next member is."""
    stream = io.BufferedReader(_Raw(source), BUFFER_BYTES)
    records: dict[str, str] = {}
    while (block := _exactly(stream, BLOCK_BYTES)) != END[:BLOCK_BYTES]:
        try:
            member = _parse(block, records)
            if member.kind == _PAX:
                if member.size > _MOST_PAX_BYTES:
                    raise ValueError
                records = _parse_records(b"".join(_content(stream, member.size)))
                continue
        except (ValueError, OverflowError) as error:
            raise BadArchive("a header is malformed") from error
        records, content = {}, _content(stream, member.size if member.kind == FILE else 0)
        yield member, content
        for _unread in content:
            pass
    _exactly(stream, BLOCK_BYTES)
    while stream.read(BUFFER_BYTES):
        pass


def _content(stream: Source, size: int) -> Iterator[bytes]:
    for start in range(0, size, BUFFER_BYTES):
        yield _exactly(stream, min(size - start, BUFFER_BYTES))
    _exactly(stream, -size % BLOCK_BYTES)


def _exactly(stream: Source, size: int) -> bytes:
    if len(data := stream.read(size)) < size:
        raise BadArchive("it was cut short")
    return data


def _block(name: bytes, kind: bytes, mode: int, mtime: int, size: int, link: bytes) -> bytes:
    block = _HEADER.pack(
        name,
        b"%07o" % mode,
        _ROOT,
        b"%011o" % size,
        b"%011o" % mtime,
        _BLANK_CHECKSUM,
        kind,
        link,
        _MAGIC,
        b"",
    )
    return b"%b%06o\0 %b" % (block[: _CHECKSUM.start], _sum(block), block[_CHECKSUM.stop :])


def _sum(block: bytes) -> int:
    """The sum of the bytes, which is the low half of their Adler-32. No header of ours reaches its modulus."""
    return zlib.adler32(block, 0) & 0xFFFF


def _parse(block: bytes, records: dict[str, str]) -> Member:
    name, mode, _owner, size, mtime, checksum, kind, link, magic, folder = _HEADER.unpack(block)
    if (_sum(block) - sum(checksum) + sum(_BLANK_CHECKSUM) - _number(checksum)) % _ADLER_BASE:
        raise ValueError
    member = Member(
        records.get("path") or (f"{_text(folder)}/" if folder[0] and magic == _MAGIC else "") + _text(name),
        FILE if kind == b"\0" else kind,
        _number(mode),
        int(float(records["mtime"])) if "mtime" in records else _number(mtime),
        int(records["size"]) if "size" in records else _number(size),
        records.get("linkpath") or _text(link),
    )
    if member.size < 0 or abs(member.mtime) > 2**62 or "\0" in member.name + member.link:
        raise ValueError
    member.name, member.records = member.name.rstrip("/") or member.name, records
    return member


def _record(key: str, value: bytes) -> bytes:
    """A PAX record, which begins with its own length."""
    rest = b" %b=%b\n" % (key.encode(), value)
    return b"%d%b" % (len(rest) + len(str(len(rest) + len(str(len(rest))))), rest)


def _parse_records(body: bytes) -> dict[str, str]:
    records, start = {}, 0
    while start < len(body):
        space = body.index(b" ", start)
        if (start := start + int(body[start:space])) <= space:
            raise ValueError
        key, _, value = body[space + 1 : start - 1].decode(errors="surrogateescape").partition("=")
        records[key] = value
    return records


def _number(field: bytes) -> int:
    return int(field.strip(b" \0") or b"0", 8)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _text(field: bytes) -> str:
    return field.partition(b"\0")[0].decode(errors="surrogateescape")


class _Raw(io.RawIOBase):
    """A source as BufferedReader takes it. The source may give more than it is asked for."""

    def __init__(self, source: Source) -> None:
        self._source, self._rest = source, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(self._source.read(len(buffer)))
        count = min(len(rest), len(buffer))
        buffer[:count], self._rest = rest[:count], rest[count:]
        return count


class Pieces:
    """Pieces of bytes as a source for `members`."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces = filter(None, pieces)

    def read(self, _size: int) -> bytes:
        return next(self._pieces, b"")
