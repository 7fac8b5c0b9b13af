"""A cache that is behind, and does not know it, ends and deletes nothing. test_idle.py has the culls."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from unittest.mock import AsyncMock

import pytest

from devpod_spawner.cluster import freshness
from devpod_spawner.control import tasks
from devpod_spawner.control.context import now
from devpod_spawner.control.job_rows import status_of
from devpod_spawner.control.jobs import launches
from devpod_spawner.control.jobs.launches import JobLaunches
from devpod_spawner.control.pods import lifecycle as pods
from devpod_spawner.control.queue import leases
from devpod_spawner.control.storage import disks
from devpod_spawner.control.storage.repository import DiskOwner
from devpod_spawner.core import names
from devpod_spawner.core.api.requests.usage import ReadHistory
from devpod_spawner.core.errors import Outage, Refusal
from devpod_spawner.core.jobs.record import JobFacts, JobStatus
from devpod_spawner.core.manifests.jobs.launch import job_manifest
from devpod_spawner.core.manifests.placement import timestamp
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest
from devpod_spawner.store import jobs as stored_jobs
from devpod_spawner.store import owners
from devpod_spawner.store import usage as stored_usage
from devpod_spawner.store.models import Job
from tests.control.silent_cluster import silent_cluster
from tests.core.jobs.values import launch, rank_pod
from tests.core.storage import values as disk_values
from tests.core.values import ADA, NOON, settings

CLAIMS = "persistentvolumeclaims"
DISK = names.claim(ADA.owner, "workspace")
LAUNCH = launch()
UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "0/1 nodes are available: 1 Insufficient cpu.",
}


@pytest.fixture
async def cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(freshness, "TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(tasks, "TIMEOUT_SECONDS", 60)
    for module in (disks, launches, leases, pods):
        monkeypatch.setattr(module, "CACHE_SYNC_SECONDS", 0)
    given = settings(volumes=disk_values.ONLY_A_WORKSPACE, storage={"snapshots_at_stop": {"keep": 1}})
    async with silent_cluster(tmp_path, given) as silent:
        await silent.services.context.db.run(owners.link_account, 1, "ada", None, ())
        silent.put("storageclasses", disk_values.CLASSES["csi"])
        silent.put("nodes", node(ready=True))
        yield silent


def node(*, ready):
    condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": NOON.isoformat()}
    return {"metadata": {"name": "a"}, "spec": {}, "status": {"conditions": [condition]}}


def ending_in(minutes):
    return {names.EXPIRES_AT: timestamp(now() + timedelta(minutes=minutes))}


def dev_pod(*, uid="first", minutes=60, **how):
    pod = rank_pod(spec={"volumes": [{"name": "w", "persistentVolumeClaim": {"claimName": DISK}}]}, **how)
    pod["spec"]["containers"][0]["image"] = "lab/torch:1"
    labels = {names.KIND: "pod", names.OWNER: ADA.owner}
    begun = (now() - timedelta(hours=1)).isoformat()
    pod["metadata"] |= {
        "uid": uid,
        "labels": labels,
        "annotations": ending_in(minutes),
        "creationTimestamp": begun,
    }
    return pod


def unplaced(pod):
    pod["metadata"]["annotations"][names.NODE] = pod["spec"].pop("nodeName")
    return pod | {"status": {"phase": "Pending", "conditions": [UNSCHEDULABLE]}}


def rank(minutes=60):
    pod = rank_pod()
    index = {"batch.kubernetes.io/job-completion-index": "0"}
    labels = job_manifest(LAUNCH)["spec"]["template"]["metadata"]["labels"] | index
    pod["metadata"] |= {"labels": labels, "annotations": ending_in(minutes) | index}
    return pod


async def add_job(cluster, state="running"):
    facts = JobFacts(
        name=None,
        owner="ada",
        gpus=0,
        nodes=1,
        launcher="plain",
        image="i",
        command=["x"],
        retries=0,
        output_dir=None,
    )
    status = JobStatus() if state == "queued" else JobStatus().launched(1, now())
    job = Job(
        id=LAUNCH.job_id,
        kind="job",
        owner_id=ADA.owner,
        state=state,
        facts=facts.model_dump(mode="json"),
        status=status.model_dump(mode="json"),
        request=LAUNCH.request.model_dump(),
        template=LAUNCH.template.model_dump(),
        search_text="",
        submitted_at=now(),
    )
    await cluster.services.context.db.run(stored_jobs.add, job, [], 10)
    cluster.put("jobs", job_manifest(LAUNCH))


async def job_is_given_up(cluster):
    with suppress(Refusal):
        await cluster.services.jobs.runner.reconcile()
    status = status_of(await cluster.services.jobs.row(LAUNCH.job_id))
    return status.launches > 1 or not status.launched_at or any(each.is_doomed for each in status.ranks)


@pytest.mark.parametrize("is_stale", [True, False])
@pytest.mark.parametrize("seems", ["out of time", "unschedulable", "on a lost node"])
async def test_a_job_is_given_up_only_for_what_is_still_so(cluster, seems, is_stale):
    await add_job(cluster)
    cluster.put("pods", {"out of time": rank(-1), "unschedulable": unplaced(rank())}.get(seems, rank()))
    cluster.put("nodes", node(ready=seems != "on a lost node"))
    await cluster.refresh()
    if is_stale:
        cluster.put(*(("nodes", node(ready=True)) if seems == "on a lost node" else ("pods", rank())))
    assert await job_is_given_up(cluster) != is_stale
    assert not (is_stale and cluster.writes)


async def test_a_job_is_not_preempted_by_a_plan_that_may_be_out_of_date(cluster, monkeypatch):
    await add_job(cluster)
    cluster.put("pods", rank())
    await cluster.refresh()
    monkeypatch.setattr(type(cluster.services.queue), "victims", [LAUNCH.name])
    assert not await job_is_given_up(cluster)


async def test_a_job_that_is_adopted_outlasts_a_moment_without_the_database(cluster, monkeypatch):
    await add_job(cluster, "queued")
    await cluster.refresh()
    with monkeypatch.context() as patch:
        patch.setattr(JobLaunches, "_plan", AsyncMock(side_effect=Outage("database_unavailable", "Away.")))
        await cluster.services.jobs.runner.reconcile()
    assert (await cluster.services.jobs.row(LAUNCH.job_id)).state == "queued"
    cluster.services.queue.records.backoff.clear(LAUNCH.job_id)
    await cluster.services.jobs.runner.reconcile()
    assert (await cluster.services.jobs.row(LAUNCH.job_id)).state == "starting"


@pytest.mark.parametrize("is_stale", [True, False])
async def test_a_lease_ends_only_if_it_has_not_been_extended(cluster, is_stale):
    cluster.put("pods", dev_pod(minutes=-1))
    await cluster.refresh()
    if is_stale:
        cluster.put("pods", dev_pod())
    await cluster.services.pods.reconcile({"pod"})
    assert cluster.written("DELETE") == ([] if is_stale else ["pod"])


async def test_an_extension_never_takes_an_earlier_one_back(cluster):
    cluster.put("pods", dev_pod())
    await cluster.refresh()
    cluster.put("pods", dev_pod(minutes=600))
    with pytest.raises(Refusal, match="is behind"):
        await cluster.services.leases.extend(cluster.services.cluster.allocations()["first"], "1h")
    assert not cluster.writes


async def test_an_ended_pod_is_not_taken_for_the_one_that_now_has_its_name(cluster):
    cluster.put("pods", dev_pod(code=1))
    await cluster.refresh()
    second = cluster.put("pods", dev_pod(uid="second"))
    assert await cluster.services.pods.find("pod", "second") == second


async def test_a_start_fails_only_for_what_is_still_so(cluster):
    pod = cluster.put("pods", unplaced(dev_pod()))
    await cluster.refresh()
    with pytest.raises(Refusal, match="No node can take the pod"):
        await cluster.services.pods.watch_start(pod, print)
    cluster.put("pods", dev_pod(status={"podIP": "192.0.2.1"}))
    read = cluster.services.cluster.api.read = AsyncMock(wraps=cluster.services.cluster.api.read)
    starting = asyncio.create_task(cluster.services.pods.watch_start(pod, print))
    while read.await_count < 2 and not starting.done():
        cluster.services.cluster.notify()
        await asyncio.sleep(0.01)
    await cluster.refresh()
    assert (await starting)["status"]["phase"] == "Running"


async def test_a_request_stays_in_the_queue_when_the_answer_to_its_pod_is_lost(cluster):
    records = cluster.services.queue.records
    await records.save_pod(QueueItem("pod_1", "pod", ADA.owner, "default", ResourceRequest(), NOON), "", {})
    with records.starting("pod_1"):
        assert not await records.items()
    cluster.put("pods", dev_pod())
    await cluster.refresh()
    assert [item.id for item in await records.items()] == ["pod_1"]


@pytest.mark.parametrize("by", ["its user", "an admin"])
@pytest.mark.parametrize("unseen", [None, "a pod mounts it", "a restore has made it a snapshot"])
async def test_a_disk_is_removed_only_as_it_is_now(cluster, by, unseen):
    cluster.put(CLAIMS, disk_values.disk("workspace"))
    await cluster.refresh()
    if unseen == "a pod mounts it":
        cluster.put("pods", dev_pod())
    elif unseen:
        kept = disk_values.copied("before-restore")
        cluster.put(CLAIMS, kept | {"metadata": kept["metadata"] | {"name": DISK, "uid": "uid"}})
    if by == "an admin":
        removing = cluster.services.disks.remove_left(DISK, [], "admin")
    else:
        removing = cluster.services.storage.changes.remove(DiskOwner(ADA, ()), "workspace", "workspace")
    removal = asyncio.create_task(removing)
    while not (removal.done() or cluster.writes):
        await asyncio.sleep(0.01)
    assert cluster.written("DELETE") == ([] if unseen else [DISK])
    assert not unseen or "is behind" in str(removal.exception())
    removal.cancel()


@pytest.mark.parametrize("is_stale", [True, False])
async def test_a_copys_pod_is_removed_only_if_its_claim_is_really_gone(cluster, is_stale):
    pod = dev_pod()
    pod["metadata"]["labels"][names.KIND], pod["metadata"]["annotations"][names.COPY_STATE] = "copy", "uid"
    cluster.put("pods", pod)
    await cluster.refresh()
    if is_stale:
        cluster.put(CLAIMS, disk_values.disk("workspace"))
    with suppress(Refusal):
        await cluster.services.storage.copies.reconcile()
    assert cluster.written("DELETE") == ([] if is_stale else ["pod"])


@pytest.mark.parametrize("is_stale", [True, False])
async def test_pruning_never_costs_the_last_good_snapshot(cluster, is_stale):
    older, newer = (
        cluster.put(CLAIMS, disk_values.copied(name, origin="stop", hours_old=age))["metadata"]["name"]
        for name, age in (("older", 2), ("newer", 1))
    )
    await cluster.refresh()
    if is_stale:
        del cluster.objects[CLAIMS, newer]
    with suppress(Refusal):
        await cluster.services.storage.at_stop.reconcile()
    assert cluster.written("DELETE") == ([] if is_stale else [older])


@pytest.mark.parametrize("then", ["time is up", "node is lost", "pod ends", "cancelled", "preempted"])
async def test_a_job_that_just_runs_is_left_alone_until_something_happens(cluster, monkeypatch, then):
    await add_job(cluster)
    pod, runner = cluster.put("pods", rank()), cluster.services.jobs.runner
    await cluster.refresh()
    await runner.reconcile()
    await runner.reconcile()
    monkeypatch.setattr(runner, "_follow", follow := AsyncMock())
    await runner.reconcile()
    follow.assert_not_awaited()
    match then:
        case "time is up":
            monkeypatch.setattr("devpod_spawner.control.jobs.runner.now", lambda: now() + timedelta(hours=1))
        case "node is lost":
            cluster.put("nodes", node(ready=False))
        case "pod ends":
            cluster.put("pods", pod | {"status": rank_pod(code=0)["status"]})
        case "cancelled":
            await cluster.services.context.db.run(stored_jobs.request_cancel, [LAUNCH.job_id], "No more.")
        case "preempted":
            monkeypatch.setattr(type(cluster.services.queue), "victims", [LAUNCH.name])
    await cluster.refresh()
    await runner.reconcile()
    follow.assert_awaited_once()


async def test_a_pod_that_went_during_a_silence_counts_only_until_the_watch_was_last_heard(cluster):
    usage, pod = cluster.services.usage, dev_pod()
    pod["spec"]["nodeName"] = "a"
    pod["metadata"]["labels"][names.GPUS] = "1"
    cluster.put("pods", pod)
    await cluster.refresh()
    await usage.reconcile()
    went_at = now()
    del cluster.objects["pods", pod["metadata"]["name"]]
    await usage.reconcile()
    await cluster.refresh()
    await usage.reconcile()
    (run,) = await cluster.services.context.db.run(stored_usage.runs, ReadHistory(), None)
    assert run.usage_records[0].ended_at < went_at
