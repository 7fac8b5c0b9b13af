"""This machine's end of `cp`. `agent/sync/copying.py` has the stream."""

import posixpath
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import IO

from ...agent.common.archives import BadArchive
from ...agent.sync import copying
from .. import formats
from ..errors import DevPodError
from ..text import printable
from .copying import Copy, advice_after_a_cut

_SSH_ERROR = 255
_MOST_PROBLEMS = 10
_METER_SECONDS = 0.2


def stream(copy: Copy, command: Sequence[str], environment: Mapping[str, str], *, progress: bool) -> bool:
    """Copy with the program that `command` starts in the pod. Returns False if that did not start."""
    problems: list[str] = []
    meter, pipe = _Meter(is_shown=progress and sys.stdout.isatty()), subprocess.PIPE
    with tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, env=environment)
        assert process.stdin
        assert process.stdout
        try:
            # A shell's startup file may print first.
            has_started = any(line.endswith(copying.GREETING) for line in process.stdout)
            if has_started and copy.is_upload:
                with suppress(BrokenPipeError), process.stdin:  # the other end says why it left
                    copying.send(copy.sources, process.stdin, problems.append, meter.show)
            elif has_started:
                _download(copy, process.stdout, problems, meter)
            code = process.wait()
        except OSError as error:
            problems.insert(0, copying.problem(error))
            code = 0
        finally:
            meter.end()
            process.terminate()
            process.wait()
            process.stdout.close()
            with suppress(OSError):
                process.stdin.close()
        errors.seek(0)
        said = errors.read().decode(errors="replace").splitlines() if code else []
    if code != _SSH_ERROR and not has_started:
        return False
    if problems := [*said, *problems] or [f"exit code {code}"] * bool(code):
        more = [f"and {len(problems) - _MOST_PROBLEMS:,} more"] * (len(problems) > _MOST_PROBLEMS)
        cause = "\n".join(map(printable, [*problems[:_MOST_PROBLEMS], *more]))
        advice = advice_after_a_cut(copy.pod) * (code == _SSH_ERROR and has_started)
        raise DevPodError(f"The copy did not finish. {cause}{advice}", "copy_failed")
    return True


def _download(copy: Copy, incoming: IO[bytes], problems: list[str], meter: "_Meter") -> None:
    try:
        plan = copying.read_plan(incoming)
        for name in plan.names:
            if not any(_may_match(name, source) for source in copy.sources):
                raise BadArchive(f"{name!r} was not asked for")
        copying.receive(plan, incoming, copy.destination, problems.append, meter.show)
    except BadArchive as error:
        problems.append(f"What arrived is not whole: {error}")
        incoming.close()


def _may_match(name: str, source: str) -> bool:
    """Whether a source can have this name. A pod must not choose what is overwritten here."""
    pattern = copying.name_of(source)
    if source.startswith("~") and not posixpath.dirname(source.rstrip("/")):  # a home, of whatever name
        return not name.startswith(".")
    is_hidden = name == copying.CONTENTS or (name.startswith(".") and not pattern.startswith("."))
    return name == pattern or (not is_hidden and fnmatchcase(name, copying.as_glob(pattern)))


class _Meter:
    """One line on a terminal, which tells how far a copy is."""

    def __init__(self, *, is_shown: bool) -> None:
        self._is_shown, self._began, self._due = is_shown, time.monotonic(), 0.0
        self._done = self._total = 0

    def show(self, done: int, total: int) -> None:
        self._done, self._total = done, total
        if self._is_shown and time.monotonic() > self._due:
            self._due = time.monotonic() + _METER_SECONDS
            self._write("")

    def end(self) -> None:
        if self._due:
            self._write("\n")

    def _write(self, end: str) -> None:
        rate = formats.size(int(self._done / max(time.monotonic() - self._began, 0.001)))
        line = f"{100 * self._done // max(self._total, 1):3}% of {formats.size(self._total)}, {rate}/s"
        print(f"\r{line:40}", end=end, flush=True)
