"""Long work lets other tasks in. Here every slice is over at once."""

import asyncio
import itertools
import threading

import pytest

from devpod_spawner.cluster import pacing


@pytest.fixture
async def turns(monkeypatch):
    monkeypatch.setattr(pacing, "_SLICE_SECONDS", 0)
    monkeypatch.setattr(pacing, "_LONGEST_SLICE_SECONDS", 0)
    monkeypatch.setattr(pacing, "_arrivals", {})
    taken = []

    async def take_turns():
        while True:
            taken.append(None)
            await asyncio.sleep(0)

    task = asyncio.create_task(take_turns())
    yield taken
    task.cancel()


async def test_others_run_between_the_items(turns):
    seen = [(item, len(turns)) async for item in pacing.yielding("abc")]
    assert [item for item, _ in seen] == ["a", "b", "c"]
    assert seen[0][1] < seen[1][1] < seen[2][1]


async def test_others_run_while_a_thread_pauses(turns):
    def work(pause):
        before = len(turns)
        pause()
        return len(turns) - before

    assert await pacing.in_slices(work) > 0


async def test_a_thread_that_nobody_waits_for_ends_at_its_next_pause(turns):
    began, ended = threading.Event(), threading.Event()

    def for_ever(pause):
        began.set()
        try:
            while True:
                pause()
        finally:
            ended.set()

    task = asyncio.create_task(pacing.in_slices(for_ever))
    await asyncio.to_thread(began.wait)
    task.cancel()
    assert await asyncio.to_thread(ended.wait, 30)


async def begin_a_request(key):
    async def arrive():
        pacing.request_began(key)

    await asyncio.create_task(arrive())


async def test_long_work_stands_back_until_a_request_is_answered(turns, monkeypatch):
    monkeypatch.setattr(pacing, "_PRECEDENCE_SECONDS", 3600)
    monkeypatch.setattr(pacing, "_LONGEST_WAIT_SECONDS", 3600)
    await begin_a_request(1)
    work = asyncio.create_task(anext(pacing.yielding("a")))
    while len(turns) < 100:
        await asyncio.sleep(0)
    assert not work.done()
    pacing.request_ended(1)
    assert await work == "a"


async def test_a_request_does_not_stand_back_for_itself(turns, monkeypatch):
    monkeypatch.setattr(pacing, "_PRECEDENCE_SECONDS", 3600)
    monkeypatch.setattr(pacing, "_LONGEST_WAIT_SECONDS", 3600)
    pacing.request_began(1)
    async with asyncio.timeout(30):
        assert [item async for item in pacing.yielding("abc")] == ["a", "b", "c"]


async def test_requests_that_never_end_neither_starve_long_work_nor_pile_up(turns):
    async def flood():
        for key in itertools.count():
            pacing.request_began(key)
            await asyncio.sleep(0)

    flooding = asyncio.create_task(flood())
    async with asyncio.timeout(30):
        assert [item async for item in pacing.yielding("abc")] == ["a", "b", "c"]
    flooding.cancel()
    assert 0 not in pacing._arrivals


async def test_long_works_take_turns_with_others_in_between(turns):
    slices = []

    async def work(name):
        async for _ in pacing.yielding(range(3)):
            slices.append((name, len(turns)))

    await asyncio.gather(work("a"), work("b"))
    assert "".join(name for name, _ in slices) == "ababab"
    assert len({turn for _, turn in slices}) == 6
