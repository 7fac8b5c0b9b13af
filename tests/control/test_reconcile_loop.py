"""The reconcile loop outlives whatever its steps do, and tells how far behind it is."""

import asyncio
import time
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from devpod_spawner.cluster.signal import Signal
from devpod_spawner.control import tasks
from devpod_spawner.control.reconcile import ReconcileLoop, Step
from devpod_spawner.control.steps import steps
from devpod_spawner.control.tasks import Backoff, keep_running
from devpod_spawner.core.doctor.reconcile_loop import StepAge, judge_loop
from devpod_spawner.hub.runner import Runner
from tests.control.silent_cluster import silent_cluster
from tests.core.values import settings


async def raises():
    raise ValueError("no good")


async def hangs():
    await asyncio.Event().wait()


async def is_cancelled():
    raise asyncio.CancelledError


@pytest.mark.parametrize("bad_step", [raises, hangs, is_cancelled])
async def test_the_other_steps_go_on_and_the_bad_one_is_named(bad_step, monkeypatch):
    monkeypatch.setattr(tasks, "TIMEOUT_SECONDS", 0.01)
    cluster, loop = Signal(), ReconcileLoop()
    cluster.trouble = None

    async def good_step():
        cluster.notify()

    running = asyncio.create_task(loop.run(cluster, [Step("bad", bad_step), Step("good", good_step)]))
    assert await cluster.until(lambda: cluster.version >= 3, 30)
    running.cancel()
    assert loop.oldest_step().name == '"bad"'
    assert loop.oldest_step().error == ("no good" if bad_step is raises else None)


async def test_a_periodic_step_waits_its_period_and_a_background_one_holds_up_nothing(monkeypatch):
    monkeypatch.setattr(tasks, "TIMEOUT_SECONDS", 60)
    cluster, loop = Signal(), ReconcileLoop()
    cluster.trouble = None
    hourly, slow = AsyncMock(), AsyncMock(side_effect=hangs)
    listed = [
        Step("slow", slow, background=True),
        Step("hourly", hourly, every=3600),
        Step("each pass", AsyncMock(side_effect=cluster.notify)),
    ]
    running = asyncio.create_task(loop.run(cluster, listed))
    assert await cluster.until(lambda: cluster.version >= 2, 30)
    since = time.monotonic()
    assert await cluster.until(lambda: cluster.version >= 4, 30)
    running.cancel()
    assert (hourly.await_count, slow.await_count) == (1, 1)
    assert loop.oldest_step().seconds <= time.monotonic() - since


async def test_each_step_has_a_name_of_its_own(tmp_path):
    async with silent_cluster(tmp_path, settings()) as cluster:
        names = [step.name for step in steps(cluster.services, AsyncMock())]
    assert len(set(names)) == len(names)


async def test_a_task_that_dies_is_started_again(monkeypatch):
    monkeypatch.setattr(tasks, "_SECONDS_BEFORE_A_RESTART", 0)
    lives = [raises, is_cancelled, lambda: asyncio.sleep(0)]
    await keep_running("It", lambda: lives.pop(0)())
    assert not lives


@pytest.mark.parametrize("death", [raises, is_cancelled])
async def test_the_hub_ends_if_the_plugins_own_task_dies(death):
    with pytest.raises(SystemExit):
        await Runner._run_or_end_the_hub(SimpleNamespace(_run=death))


def test_the_pause_doubles_up_to_a_limit(monkeypatch):
    backoff, tries = Backoff(), []
    for second in range(100):
        monkeypatch.setattr(tasks.time, "monotonic", lambda second=second: second)
        if backoff.is_due("key"):
            tries.append(second)
            backoff.failed("key")
            backoff.failed("key")
    assert tries == [0, 1, 3, 7, 15, 31, 61, 91]


def test_the_doctor_shows_the_loops_age():
    assert judge_loop(StepAge("1 (Usage.reconcile)", 2)).status == "ok"
    stalled = judge_loop(StepAge("1 (Usage.reconcile)", 600, "no good"))
    assert (stalled.status, stalled.reason) == ("fault", "loop_stalled")
    assert all(part in stalled.message for part in ("Usage.reconcile", "10", "no good"))
