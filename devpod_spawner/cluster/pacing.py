"""Long work in short slices, so that requests never wait long for the event loop."""

import asyncio
import math
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import nullcontext
from contextvars import ContextVar
from functools import lru_cache
from typing import TypeVar

T = TypeVar("T")

_SLICE_SECONDS, _LONGEST_SLICE_SECONDS = 0.002, 0.012
# A request that takes longer than this is a stream, a wait or long work itself.
_PRECEDENCE_SECONDS = 0.1
_LONGEST_WAIT_SECONDS = 0.06
_LOOK_AGAIN_SECONDS = 0.001
# A request takes several turns of the loop to be read.
_TURNS_FOR_OTHERS = 4

_arrivals: dict[int | None, float] = {}
"""The requests that may still have precedence, oldest first."""
_own_request: ContextVar[int | None] = ContextVar("own_request", default=None)


def request_began(key: int) -> None:
    """Give a read precedence over long work. Call it in the context that the request's task will get."""
    moment = time.perf_counter()
    while _arrivals and moment - _arrivals[oldest := next(iter(_arrivals))] > _PRECEDENCE_SECONDS:
        del _arrivals[oldest]
    _arrivals[key] = moment
    _own_request.set(key)


def request_ended(key: int) -> None:
    _arrivals.pop(key, None)


async def give_way() -> None:
    """Wait until the requests under way are answered, but not for long."""
    until, own = time.perf_counter() + _LONGEST_WAIT_SECONDS, _own_request.get()
    while (moment := time.perf_counter()) < until and any(
        moment - began < _PRECEDENCE_SECONDS and key != own for key, began in _arrivals.items()
    ):
        await asyncio.sleep(_LOOK_AGAIN_SECONDS)


@lru_cache(maxsize=1)
def _line(_: asyncio.AbstractEventLoop) -> asyncio.Lock:
    """The lock by which long work runs one slice at a time, or the slices would add up to a stall."""
    return asyncio.Lock()


async def between_slices() -> float:
    """Yield to requests, and return the next slice's length. It grows with the wait, or work would starve."""
    since = time.perf_counter()
    # The head of the line may be waiting for this very request.
    is_awaited = since - _arrivals.get(_own_request.get(), -math.inf) < _PRECEDENCE_SECONDS
    async with nullcontext() if is_awaited else _line(asyncio.get_running_loop()):
        for _ in range(_TURNS_FOR_OTHERS):
            await asyncio.sleep(0)
        if not is_awaited:
            await give_way()
    return min(max(_SLICE_SECONDS, (time.perf_counter() - since) / 5), _LONGEST_SLICE_SECONDS)


async def yielding(items: Iterable[T]) -> AsyncIterator[T]:
    """Iterate in slices. Other tasks run meanwhile, so `items` must be something that they do not change."""
    ends = time.perf_counter() + _SLICE_SECONDS
    for item in items:
        if time.perf_counter() >= ends:
            ends = await between_slices() + time.perf_counter()
        yield item


async def in_slices(work: Callable[[Callable[[], None]], T]) -> T:
    """Runs `work` in a thread, which stands still between slices. It must often call the function it is given.

    A thread that only computes would cost the loop 5 ms for each system call, in waiting for the interpreter.
    """
    loop, has_paused, may_go_on = asyncio.get_running_loop(), asyncio.Event(), threading.Event()
    length, is_abandoned = _SLICE_SECONDS, False
    ends = time.perf_counter() + length

    def pause() -> None:
        nonlocal ends
        if time.perf_counter() >= ends:
            may_go_on.clear()
            if is_abandoned:
                raise asyncio.CancelledError
            loop.call_soon_threadsafe(has_paused.set)
            may_go_on.wait(1)
            ends = time.perf_counter() + length

    async def resume() -> None:
        nonlocal length
        while await has_paused.wait():
            has_paused.clear()
            length = await between_slices()
            may_go_on.set()

    resuming = asyncio.create_task(resume())
    try:
        return await asyncio.to_thread(work, pause)
    finally:
        is_abandoned = True
        may_go_on.set()
        resuming.cancel()


class Spacing:
    """Spreads a round of many calls over most of its period. A round of a few is hardly held up."""

    _LONGEST_GAP = 0.01
    _SHARE_OF_THE_PERIOD = 0.7

    def __init__(self, period: float) -> None:
        self._period, self._last = period, 0.0

    async def wait(self, calls_in_a_round: int) -> None:
        gap = min(self._LONGEST_GAP, self._period * self._SHARE_OF_THE_PERIOD / max(1, calls_in_a_round))
        self._last = max(time.monotonic(), self._last + gap)
        await asyncio.sleep(self._last - time.monotonic())
        await give_way()
