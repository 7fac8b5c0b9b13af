"""Running everyone's work so that one item's failure, or its slow call, holds up no other."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from devpod_spawner.cluster.api import log
from devpod_spawner.core.errors import Refusal

Work = Callable[[], Awaitable[object]]

# How long a loop waits for one item before it goes on to the next. The second is while others lag already.
TIMEOUT_SECONDS, _BRIEF_TIMEOUT_SECONDS = 2.0, 0.05
LONGEST_PAUSE_SECONDS = 30.0
_TIME_LIMIT_SECONDS = 300
_FORGOTTEN_AFTER_SECONDS = 600
_SECONDS_BEFORE_A_RESTART = 1


class _Failures(NamedTuple):
    in_a_row: int
    retry_at: float


class Backoff:
    """Tracks when each failed key may be tried again: after a second, and then twice as long each time."""

    def __init__(self) -> None:
        self._failures: dict[str, _Failures] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._failures

    def is_due(self, key: str) -> bool:
        return key not in self._failures or time.monotonic() >= self._failures[key].retry_at

    def failed(self, key: str, longest: float = LONGEST_PAUSE_SECONDS) -> int:
        """Count a failure, and return how many there were in a row. Those within one pause count as one."""
        if self.is_due(key):
            moment = time.monotonic()
            recent = moment - _FORGOTTEN_AFTER_SECONDS
            self._failures = {each: its for each, its in self._failures.items() if its.retry_at > recent}
            before = self._failures[key].in_a_row if key in self._failures else 0
            self._failures[key] = _Failures(before + 1, moment + min(longest, 2 ** min(before, 10)))
        return self._failures[key].in_a_row

    def clear(self, key: str) -> None:
        self._failures.pop(key, None)


class Tasks:
    """Runs at most one task for each key. An error is logged, and only that key backs off.

    `what` begins the line in the log, and the key follows it.
    """

    def __init__(self, what: str, longest_pause: float = LONGEST_PAUSE_SECONDS) -> None:
        self._what, self._longest_pause = what, longest_pause
        self.backoff = Backoff()
        self.running: dict[str, asyncio.Task[None]] = {}
        self._lagging: set[str] = set()
        self._last_errors: dict[str, str] = {}

    def may_start(self, key: str) -> bool:
        return key not in self.running and self.backoff.is_due(key)

    def error_of(self, key: str) -> str | None:
        """Why its last try failed, if it did."""
        return self._last_errors.get(key)

    def start(self, key: str, work: Work) -> bool:
        if not self.may_start(key):
            return False
        task = self.running[key] = asyncio.create_task(self._guard(key, work))
        task.add_done_callback(lambda _: self._forget(key))
        return True

    async def run(self, key: str, work: Work) -> None:
        """Start the work and wait for it, but not for long, and hardly at all if it failed last time."""
        is_doubtful = key in self.backoff or bool(self._lagging)
        if self.start(key, work):
            await self.wait([key], _BRIEF_TIMEOUT_SECONDS if is_doubtful else TIMEOUT_SECONDS)
            self._lagging.update({key} & self.running.keys())

    async def run_all(self, work: Mapping[str, Work]) -> None:
        """Start all the work at once, and wait a short time for it."""
        started = [key for key, each in work.items() if self.start(key, each)]
        await self.wait([key for key in started if key not in self.backoff], TIMEOUT_SECONDS)

    async def wait(self, keys: Iterable[str], timeout: float) -> None:
        if tasks := [self.running[key] for key in keys if key in self.running]:
            await asyncio.wait(tasks, timeout=timeout)

    async def _guard(self, key: str, work: Work) -> None:
        with self.own_failure(key):
            async with asyncio.timeout(_TIME_LIMIT_SECONDS):
                await work()

    @contextmanager
    def own_failure(self, key: str) -> Iterator[None]:
        """Handle an error as a task would, for work that is too small for one or must be done in order."""
        try:
            yield
        except Exception as error:
            said = str(error) or type(error).__name__
            if self._last_errors.get(key) != said:
                log.error("%s %s failed: %s", self._what, key, said, exc_info=not isinstance(error, Refusal))
            self.backoff.failed(key, self._longest_pause)
            errors = self._last_errors | {key: said}
            self._last_errors = {each: text for each, text in errors.items() if each in self.backoff}
        else:
            self.backoff.clear(key)
            self._last_errors.pop(key, None)

    def _forget(self, key: str) -> None:
        del self.running[key]
        self._lagging.discard(key)


async def keep_running(what: str, work: Work) -> None:
    """Run `work` until it returns, and start it again whenever it raises or cancels itself."""
    while True:
        task = asyncio.ensure_future(work())
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
        if not (task.cancelled() or task.exception()):
            return
        log.error("%s died, and is started again", what, exc_info=not task.cancelled() and task.exception())
        await asyncio.sleep(_SECONDS_BEFORE_A_RESTART)
