"""What a resize would end, and what a hub finds of one after a crash."""

from dataclasses import replace
from datetime import timedelta

import pytest

from devpod_spawner.control.context import now
from devpod_spawner.control.pods import resize_records, resize_turns
from devpod_spawner.control.pods.resize_records import ResizeRecords
from devpod_spawner.control.pods.starts import new_pod_item
from devpod_spawner.control.sidecars import Silent
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.idle.probe import Reading
from devpod_spawner.core.queue.items import ResourceRequest
from devpod_spawner.store import resizes as stored
from tests.control import test_own_failures
from tests.core.pods.test_resizes import POD, RECORD
from tests.core.values import ADA

cluster = test_own_failures.cluster
KEY = ADA.owner, ""


async def left_behind(services, lease=timedelta(hours=1)):
    old = ResourceRequest(gpu_type="h100", gpus=1, ends_at=now() + lease)
    record = RECORD.but(state="starting", old_request=old, old_options={"gpu": "h100:1"})
    await services.context.db.run(stored.save, *KEY, record.model_dump(mode="json"))
    return record


async def after_a_restart(services):
    records = ResizeRecords(services.context, services.queue, services.ssh)
    await records.load()
    return records


async def waiting_after_a_pass(services):
    await services.resize_turns.reconcile()
    await services.resize_turns._tasks.wait([RECORD.id], 60)
    assert not (await after_a_restart(services)).active
    return services.queue.records.pods.get(KEY)


@pytest.mark.parametrize("reason", ["cannot_start", "out_of_memory", "orphaned", "resized", None])
async def test_the_old_size_returns_if_the_new_pod_failed_unseen(cluster, monkeypatch, reason):
    services, record = cluster.services, await left_behind(cluster.services)
    if reason:
        await services.pods.note_ending(*KEY, reason, "The cause.", failed=False)
    if reason in ("resized", None):
        monkeypatch.setattr(resize_turns, "_SECONDS_TO_HEAR", -1)
    waiting = await waiting_after_a_pass(services)
    assert waiting.options == {"gpu": "h100:1"}
    [item] = await services.queue.records.items()
    assert item.reservation
    assert item.request.ends_at == record.old_request.ends_at
    assert [notice.kind for notice in await services.notices.newest(ADA.owner, 5)] == ["resize_failed"]
    assert (await after_a_restart(services)).view(KEY).state == "failed"


@pytest.mark.parametrize(
    ("reason", "hours"), [("stopped", 1), ("completed", 1), ("expired", 1), ("cannot_start", -1)]
)
async def test_nothing_returns_after_an_intended_end_or_the_old_lease(cluster, reason, hours):
    await left_behind(cluster.services, timedelta(hours=hours))
    await cluster.services.pods.note_ending(*KEY, reason, "The cause.", failed=False)
    assert await waiting_after_a_pass(cluster.services) is None


async def test_an_old_size_that_was_queued_before_the_crash_is_not_queued_twice(cluster):
    services, record = cluster.services, await left_behind(cluster.services)
    item = new_pod_item(*KEY, record.old_request)
    await services.queue.records.save_pod(item, "", record.old_options)
    await services.resize_turns.note_failure(KEY, Refusal("cannot_start", "The cause."), "failed-pod")
    assert (await waiting_after_a_pass(services)).id == item.id


async def test_the_result_outlasts_the_hub_but_not_the_pods_next_start(cluster):
    services = cluster.services
    await left_behind(services)
    await services.resizes.records.load()
    await services.resize_turns.note_running(KEY)
    result = (await after_a_restart(services)).view(KEY)
    assert (result.state, result) == ("done", services.resizes.records.view(KEY))

    item = new_pod_item(*KEY, RECORD.old_request)
    await services.queue.records.save_pod(item, "", {})
    assert services.resizes.records.view(KEY) is None
    await services.resize_turns.note_created(KEY, item.id)
    assert await services.context.db.run(stored.load) == {}


@pytest.mark.parametrize(
    ("seen", "is_busy"),
    [
        ({"compute": {"ago": 3, "what": "gpu"}}, True),
        ({"person": {"ago": 3, "what": "transfer"}}, True),
        ({"blind": "the driver does not answer"}, True),
        (None, True),
        ({"compute": {"ago": 60, "what": "gpu"}, "person": {"ago": 3, "what": "terminal"}}, False),
        ({}, False),
    ],
)
async def test_a_shell_that_would_end_with_the_pod_is_among_its_programs(cluster, monkeypatch, seen, is_busy):
    async def read_probe(*_):
        if seen is None:
            raise Silent("It does not answer.")
        return Reading(
            **{"v": 1, "age": 0, "uptime": 99, "person": None, "compute": None, "blind": None} | seen
        )

    async def read_programs(*_):
        return []

    shell = replace(POD, kind="job", name="j1", interactive="shell", attached_to=POD.key, pods=[{}])
    jobs = {"j1": shell, "j2": replace(shell, attached_to="another"), "j3": replace(shell, stopping=True)}
    monkeypatch.setattr(resize_records, "read_probe", read_probe)
    monkeypatch.setattr(resize_records, "read_programs", read_programs)
    monkeypatch.setattr(cluster.services.context.cluster, "allocations", lambda: jobs)
    [program] = await cluster.services.resizes.records.ask_for_programs(replace(POD, pods=[{}]))
    assert (program.id, program.title, program.busy) == ("j1", "GPU shell j1", is_busy)
