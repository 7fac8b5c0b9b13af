"""Waiting for changes."""

import asyncio
from collections.abc import Callable
from contextlib import suppress


class Signal:
    """Lets any number of readers wait for a change that they have not yet seen."""

    def __init__(self) -> None:
        self.version = 0
        self._next = asyncio.Event()

    def notify(self) -> None:
        self.version += 1
        self._next.set()
        self._next = asyncio.Event()

    async def until(self, holds: Callable[[], object], timeout: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not holds():
                    await self._next.wait()
        return bool(holds())

    async def after(self, seen_version: int, timeout: float) -> None:
        await self.until(lambda: self.version != seen_version, timeout)
