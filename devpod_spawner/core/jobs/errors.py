"""Finding the user's own error in a failed rank's output, where a launcher's report and the peers' errors follow it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
