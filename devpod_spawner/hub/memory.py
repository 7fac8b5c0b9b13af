"""Keeping a large hub's memory small, and its garbage collections short."""

import asyncio
import ctypes
import gc

_SECONDS_BETWEEN_TRIMS = 10
_SECONDS_BETWEEN_FREEZES = 30
_FREEZES_BETWEEN_THAWS = 2880  # a day
_YOUNG_COLLECTIONS_FOR_A_FULL_ONE = 1000


async def tend_memory() -> None:
    await asyncio.gather(_return_free_memory(), _keep_collections_short())


async def _return_free_memory() -> None:
    # glibc keeps what each thread has freed, so the hub would stay at the size of its busiest moment.
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while trim:
        await asyncio.sleep(_SECONDS_BETWEEN_TRIMS)
        await asyncio.to_thread(trim, 0)


async def _keep_collections_short() -> None:
    """Hide what lasts from the collector, which stops the hub for as long as it scans the cluster's cache.

    A frozen object is still freed with its last reference. Only a cycle must wait for the next thaw, so
    nothing large may be in one.
    """
    usual = gc.get_threshold()
    # With little left to scan, Python would make a full collection every second.
    gc.set_threshold(*usual[:2], _YOUNG_COLLECTIONS_FOR_A_FULL_ONE)
    try:
        await asyncio.sleep(_SECONDS_BETWEEN_FREEZES)
        gc.freeze()  # a start makes much to scan, and little to free
        while True:
            for _ in range(_FREEZES_BETWEEN_THAWS):
                await asyncio.sleep(_SECONDS_BETWEEN_FREEZES)
                gc.collect()
                gc.freeze()
            gc.unfreeze()
    finally:
        gc.unfreeze()
        gc.set_threshold(*usual)
