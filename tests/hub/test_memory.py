"""What the hub hides from the garbage collector is not lost to it."""

import asyncio
import gc
import weakref

from devpod_spawner.hub import memory


class Cycle:
    def __init__(self):
        self.itself = self


async def until(holds):
    async with asyncio.timeout(60):
        while not holds():
            await asyncio.sleep(0)


async def test_what_lasts_is_not_scanned_and_is_freed_at_the_next_thaw(monkeypatch):
    monkeypatch.setattr(memory, "_SECONDS_BETWEEN_FREEZES", 0)
    monkeypatch.setattr(memory, "_FREEZES_BETWEEN_THAWS", 50)
    tending = asyncio.create_task(memory.tend_memory())
    try:
        await until(gc.get_freeze_count)
        cycle = weakref.ref(held := Cycle())
        await until(lambda: not any(each is cycle() for each in gc.get_objects()))
        del held
        gc.collect()
        assert cycle()
        await until(lambda: not cycle())
    finally:
        tending.cancel()
        await asyncio.wait([tending])
    assert not gc.get_freeze_count()
