"""Jobs' logs as values: the tail that a sidecar leaves, a reader's place, lines fit to show, and the error in them."""

import base64
import json
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

TAIL_BYTES = 64 * 1024

_TAIL_MARK = b"DEVPOD-TAIL "
_LONGEST_HELD_LINE = 16 * 1024
_TERMINAL_CODE = re.compile(
    r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)?)|[\x00-\x08\x0b-\x1f\x7f-\x9f]"
)

SHOWN_LINES = 30

# When one rank dies, its peers fail moments later with one of these, and may well exit first.
_ECHO_OF_A_PEER = re.compile(
    r"Connection (closed|reset) by (remote )?peer|remote process exited|ncclRemoteError|DistNetworkError|"
    r"Failed to recv, got 0 bytes|Watchdog caught collective operation timeout"
)
# PyTorch puts `[rank1]: ` before each line of an uncaught error, and torchrun's --tee puts `[default1]:` before that.
_TRACEBACK = re.compile(r"(?P<prefix>(\[\w+\]: ?)*)Traceback \(most recent call last\):$")
_LAUNCHERS_ERROR = re.compile(r"torch\.distributed\.elastic\.\S+\.(ChildFailedError|SignalException):")
_LAUNCHERS_LOG = re.compile(
    r"[WE]\d{4} [\d:.]+ .*torch/distributed/elastic/|\[.*torch\.distributed\.elastic\.\S+: \[(WARNING|ERROR)\]|"
    r"\[.*\] \[INFO\] \[launch\.py:|\[rank\d+\]:\[W\d+ "
)
_CHAIN = ("The above exception was the direct cause", "During handling of the above exception")
_ROOT_CAUSE = re.compile(r"^Root Cause \(first.*?^  traceback : (?!To enable)(.*?)\s*^=+$", re.S | re.M)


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


@dataclass(frozen=True)
class Cause:
    """The lines of a rank's output that show why it failed."""

    lines: list[str]
    error: str | None
    """The last line of the user's traceback, such as `ValueError: the batch is empty`."""


@dataclass(frozen=True)
class _Traceback:
    lines: range
    error: str
    is_uncaught: bool
    is_echo: bool
    is_launchers: bool


def find_cause(lines: Sequence[str]) -> Cause:
    """Find the user's own error in a failed rank's output. A launcher's report and the peers' errors follow it."""
    tracebacks = list(_tracebacks(lines))
    report = next((each for each in reversed(tracebacks) if each.is_launchers), None)
    end = report.lines.start if report else len(lines)
    ranks = [each for each in tracebacks if each.lines.start < end and not each.is_launchers]
    own = [each for each in ranks if not each.is_echo]
    if uncaught := [each for each in own if each.is_uncaught]:
        end = uncaught[-1].lines.stop
    # Of a rank that a signal killed, or whose output is hidden, only torchrun's report tells.
    root = _ROOT_CAUSE.search("\n".join(lines[end:])) if report and not uncaught else None
    echoes = {number for each in ranks if each.is_echo and (own or root) for number in each.lines}
    kept = [n for n in range(end) if n not in echoes and not _LAUNCHERS_LOG.match(lines[n])]
    while report and kept and (not lines[kept[-1]].strip() or lines[kept[-1]].startswith(_CHAIN)):
        kept.pop()
    kept = kept[-SHOWN_LINES:]
    shown = [lines[number] for number in kept]
    if root:
        shown = [*shown, *root[1].split("\n")][-SHOWN_LINES:]
        return Cause(shown, shown[-1].strip())
    errors = [each.error for each in own or ranks if each.lines[-1] in kept]
    return Cause(shown, errors[-1] if errors else None)


def only_lost_a_peer(output: str) -> bool:
    """Whether a node's output shows only the loss of a peer. Of several ranks there, one may have the real error."""
    has_its_own = any(
        each.is_uncaught and not (each.is_echo or each.is_launchers)
        for each in _tracebacks(output.split("\n"))
    )
    return not has_its_own and _ECHO_OF_A_PEER.search(output) is not None


def _tracebacks(lines: Sequence[str]) -> Iterator[_Traceback]:
    stop = 0
    for start, line in enumerate(lines):
        if start < stop or not (begun := _TRACEBACK.search(line)):
            continue
        prefix, error, stop = begun["prefix"], "", start + 1
        is_uncaught = "[rank" in prefix
        # Only a prefix tells how far a message of several lines, or a chain of errors, goes on.
        in_frames = True
        while stop < len(lines) and lines[stop].startswith(prefix.rstrip()) and (in_frames or is_uncaught):
            text = lines[stop][len(prefix) :]
            if text.startswith("Traceback ("):
                in_frames = True
            elif in_frames and text[:1].strip():
                in_frames, error = False, text
            stop += 1
        whole = "\n".join(lines[start:stop])
        is_accelerates = error.startswith("subprocess.CalledProcessError") and "accelerate/commands/" in whole
        yield _Traceback(
            range(start, stop),
            error.strip(),
            is_uncaught,
            is_echo=_ECHO_OF_A_PEER.search(whole) is not None,
            is_launchers=is_accelerates or _LAUNCHERS_ERROR.match(error) is not None,
        )
