"""The time limit of one start."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from devpod_spawner.core.pods.progress import Progress


class StartClock:
    """A time limit that is off while the pod is behind a scheduling gate, and runs anew once it is let go."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._timeout: asyncio.Timeout | None = None

    @asynccontextmanager
    async def limit(self) -> AsyncIterator[None]:
        """Raises TimeoutError when the time is up."""
        try:
            async with asyncio.timeout(self._seconds) as self._timeout:
                yield
        finally:
            self._timeout = None

    def follow(self, progress: Progress) -> None:
        if self._timeout is None or self._timeout.expired():
            return
        if progress.is_gated:
            self._timeout.reschedule(None)
        elif self._timeout.when() is None:
            self._timeout.reschedule(asyncio.get_running_loop().time() + self._seconds)
