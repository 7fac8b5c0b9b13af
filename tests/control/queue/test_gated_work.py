"""Pods behind a scheduling gate and suspended Jobs, as Kueue makes them. tests/lab/queue has real ones."""

import asyncio
from datetime import timedelta

import pytest

from devpod_spawner.control.context import now
from devpod_spawner.control.job_rows import status_of
from devpod_spawner.control.pods.upkeep import EvictionMarks
from devpod_spawner.control.queue.leases import GatedLeases
from devpod_spawner.core import names
from devpod_spawner.core.manifests.jobs.launch import job_manifest
from devpod_spawner.core.manifests.placement import timestamp
from devpod_spawner.core.pods.progress import Progress
from devpod_spawner.core.queue.allocations import expiry_of
from devpod_spawner.core.usage.pod_times import opened
from devpod_spawner.hub.pods.startup import StartClock
from devpod_spawner.store import jobs as stored
from tests.control.test_stale_cache import LAUNCH, add_job, cluster, dev_pod, job_is_given_up, rank  # noqa: F401

KUEUE = "kueue.x-k8s.io/admission"
HOUR = timedelta(hours=1)


@pytest.fixture
def api(cluster):  # noqa: F811
    """It keeps the annotations that are patched."""

    async def apply(request):
        if request.method == "PATCH" and "/pods/" in request.path:
            metadata = cluster.objects["pods", request.path.rpartition("/")[2]]["metadata"]
            merged = metadata["annotations"] | (await request.json())["metadata"]["annotations"]
            metadata["annotations"] = {key: value for key, value in merged.items() if value is not None}

    cluster.admission = apply
    return cluster


def made_long_ago(obj, annotations):
    """With a lease of an hour, which would have ended an hour ago."""
    made = now() - 2 * HOUR
    obj["metadata"]["creationTimestamp"] = timestamp(made)
    annotations[names.EXPIRES_AT] = timestamp(made + HOUR)
    return obj


def gated(pod):
    del pod["spec"]["nodeName"]
    pod["spec"]["schedulingGates"] = [{"name": KUEUE}]
    return made_long_ago(pod, pod["metadata"]["annotations"]) | {"status": {"phase": "Pending"}}


def let_go(api, name, **status):
    pod = api.objects["pods", name]
    del pod["spec"]["schedulingGates"]
    api.put("pods", pod | {"status": {"phase": "Pending", **status}})


async def settled(api):
    await api.refresh()
    await GatedLeases(api.services.cluster).reconcile()
    await api.refresh()
    [allocation] = api.services.cluster.allocations().values()
    return allocation


async def launched_long_ago(api, job):
    await add_job(api, "starting")
    status = status_of(await api.services.jobs.row(LAUNCH.job_id))
    long_ago = status.model_copy(update={"launched_at": now() - 2 * HOUR})
    await api.services.context.db.run(stored.save_all, "starting", {LAUNCH.job_id: long_ago})
    api.put("jobs", made_long_ago(job, job["spec"]["template"]["metadata"]["annotations"]))


async def job_view(api):
    return api.services.jobs._view(await api.services.jobs.row(LAUNCH.job_id))


def is_about(moment, expected):
    return abs(moment - expected) < timedelta(seconds=30)


async def test_a_gated_pod_has_no_lease_and_gets_all_of_it_when_it_is_let_go(api):
    pod = api.put("pods", gated(dev_pod()))
    await api.refresh()
    await api.services.pods.reconcile({"pod"})
    assert (api.written("DELETE"), opened(pod, now())) == ([], None)
    allocation = await settled(api)
    assert (allocation.expires_at, KUEUE in allocation.waits_for) == (None, True)
    assert names.EXPIRES_AT not in allocation.pods[0]["metadata"]["annotations"]

    let_go(api, "pod")
    allocation = await settled(api)
    assert is_about(allocation.started_at, now())
    assert (allocation.expires_at - allocation.started_at, allocation.waits_for) == (HOUR, None)


async def test_a_pod_that_was_let_go_with_the_hub_down_counts_from_when_it_got_its_node(api):
    api.put("pods", gated(dev_pod()))
    await settled(api)
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": timestamp(now() - HOUR / 2)}
    let_go(api, "pod", conditions=[bound])
    assert is_about((await settled(api)).expires_at, now() + HOUR / 2)


async def test_the_nodes_of_one_pod_begin_together(api):
    peer = gated(dev_pod(uid="peer"))
    peer["metadata"]["name"] = "peer"
    peer["metadata"]["labels"][names.HEAD] = api.put("pods", gated(dev_pod()))["metadata"]["uid"]
    api.put("pods", peer)
    await settled(api)
    let_go(api, "pod")
    assert (await settled(api)).expires_at is None
    let_go(api, "peer")
    allocation = await settled(api)
    assert [expiry_of(pod) for pod in allocation.pods] == [allocation.started_at + HOUR] * 2


async def test_a_gated_job_waits_past_its_time_limit_and_its_time_for_a_node(api):
    await launched_long_ago(api, job_manifest(LAUNCH))
    api.put("pods", gated(rank()))
    await api.refresh()
    assert not await job_is_given_up(api)
    view = await job_view(api)
    assert (view.state, view.reason, view.expires_at, KUEUE in view.message) == (
        "queued",
        "gated",
        None,
        True,
    )

    await settled(api)
    let_go(api, "pod")
    await settled(api)
    assert not await job_is_given_up(api)
    view = await job_view(api)
    assert (view.state, is_about(view.expires_at, now() + HOUR)) == ("starting", True)


async def test_a_suspended_job_waits_and_then_has_all_its_time(api):
    job = job_manifest(LAUNCH)
    job["spec"]["suspend"] = True
    await launched_long_ago(api, job)
    await api.refresh()
    assert not await job_is_given_up(api)
    assert (await job_view(api)).reason == "gated"

    job["spec"]["suspend"] = False
    resumed = {"type": "Suspended", "status": "False", "lastTransitionTime": timestamp(now())}
    api.put("jobs", job | {"status": {"conditions": [resumed]}})
    api.put("pods", rank(-60))
    await api.refresh()
    assert not await job_is_given_up(api)
    assert is_about(expiry_of(api.objects["pods", "pod"]), now() + HOUR)


async def test_a_start_does_not_time_out_at_a_gate_but_does_after_it():
    clock, passed_the_gate = StartClock(0), False

    async def start():
        nonlocal passed_the_gate
        async with clock.limit():
            clock.follow(Progress("node", "Waiting", is_gated=True))
            for _ in range(5):
                await asyncio.sleep(0)
            passed_the_gate = True
            clock.follow(Progress("node", "Finding a node"))
            await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        await start()
    assert passed_the_gate


async def test_a_pod_of_an_earlier_release_is_protected_from_autoscalers_once(api):
    api.put("pods", dev_pod())
    marks = EvictionMarks(api.services.cluster)
    for _ in range(2):
        await api.refresh()
        await marks.reconcile()
    assert api.objects["pods", "pod"]["metadata"]["annotations"].items() >= names.DO_NOT_EVICT.items()
    assert api.written("PATCH") == ["pod"]
