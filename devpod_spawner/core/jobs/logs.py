"""Jobs' logs as values: the tail that a sidecar leaves, a reader's place, and lines fit to show."""

import base64
import json
import re
import zlib
from collections import defaultdict
from dataclasses import dataclass

TAIL_BYTES = 64 * 1024

_TAIL_MARK = b"DEVPOD-TAIL "
_LONGEST_HELD_LINE = 16 * 1024
_TERMINAL_CODE = re.compile(
    r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)?)|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)


@dataclass(frozen=True)
class Tail:
    """The last bytes of one rank's log."""

    size: int
    """Of the whole log."""
    data: bytes

    @property
    def offset(self) -> int:
        return self.size - len(self.data)


@dataclass(frozen=True)
class Piece:
    """Bytes of one rank's log, or a note that some are missing."""

    attempt: int
    rank: int
    offset: int
    data: bytes = b""
    note: str | None = None


def parse_tail(sidecar_output: bytes) -> Tail | None:
    try:
        fields = json.loads(sidecar_output.rpartition(_TAIL_MARK)[2].partition(b"\n")[0])
        data = zlib.decompressobj().decompress(base64.b64decode(fields["data"]), TAIL_BYTES)
        return (
            Tail(fields["size"], data)
            if isinstance(fields["size"], int) and len(data) <= fields["size"] < 2**62
            else None
        )
    except (ValueError, KeyError, TypeError, zlib.error):
        return None


def parse_cursor(cursor: str) -> dict[tuple[int, int], int]:
    """Read a cursor: the offset reached in the log of each attempt and rank."""
    return {(int(a), int(r)): int(offset) for a, r, offset in re.findall(r"(\d+)\.(\d+):(\d+)", cursor)}


def last_lines(data: bytes, count: int = 30) -> list[str]:
    """A log's last lines, as a terminal would have left them: a progress bar is only its last state."""
    lines = data.decode(errors="replace").rstrip("\r\n").split("\n")[-count:] if data else []
    return [_TERMINAL_CODE.sub("", line.rstrip("\r").rpartition("\r")[2])[-500:] for line in lines]


class MergedText:
    """Several ranks' logs as one text, in whole lines that each name their rank."""

    def __init__(self) -> None:
        self._unfinished: defaultdict[int, bytes] = defaultdict(bytes)

    def add(self, rank: int, data: bytes) -> bytes:
        whole, end, rest = (self._unfinished[rank] + data).rpartition(b"\n")
        if len(rest) > _LONGEST_HELD_LINE:
            whole, end, rest = whole + end + rest, b"\n", b""
        self._unfinished[rank] = rest
        label = b"[rank %d] " % rank
        return label + whole.replace(b"\n", b"\n" + label) + end if end else b""

    def finish(self) -> bytes:
        return b"".join(self.add(rank, b"\n") for rank, rest in list(self._unfinished.items()) if rest)
