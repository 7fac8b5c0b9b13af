"""One request's failure, or its slow call, touches that request alone."""

import asyncio
import time
from datetime import timedelta
from unittest.mock import AsyncMock

import pytest

from devpod_spawner.cluster import expected
from devpod_spawner.control import tasks
from devpod_spawner.control.context import now
from devpod_spawner.control.job_rows import facts_of
from devpod_spawner.control.jobs import launches
from devpod_spawner.control.pods import lifecycle as pods
from devpod_spawner.control.queue import leases, planning
from devpod_spawner.control.storage import disks
from devpod_spawner.control.storage.repository import DiskOwner
from devpod_spawner.control.workloads import BasePod
from devpod_spawner.core import names
from devpod_spawner.core.api.requests import PodOptions
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.jobs.record import JobFacts
from devpod_spawner.core.manifests.jobs.launch import RANK_ANNOTATION, job_manifest
from devpod_spawner.core.manifests.multi_node import GATE
from devpod_spawner.core.manifests.placement import timestamp
from devpod_spawner.core.queue.items import QueueItem, ResourceRequest
from devpod_spawner.store import jobs as stored_jobs
from devpod_spawner.store import owners
from devpod_spawner.store.models import Job
from tests.control import test_stale_cache
from tests.control.silent_cluster import silent_cluster
from tests.control.test_stale_cache import CLAIMS, dev_pod
from tests.core.jobs.values import SERVER, launch, rank_pod
from tests.core.storage import values as disk_values
from tests.core.values import ADA, GPU, H100, settings

NO_VERB = (403, 'services is forbidden: User "hub" cannot create resource "services" in API group ""')
NO_BACKEND = (500, 'Internal error occurred: failed calling webhook "policy.example.com": no endpoints')
QUOTA = (403, "exceeded quota: few, requested: services=1, used: services=2, limited: services=2")
NONE_ALLOWED = (403, "exceeded quota: few, requested: services=1, used: services=0, limited: services=0")
NEW_QUOTA = (403, 'services "x" is forbidden: status unknown for quota: few, resources: services')
DENIED = (400, 'admission webhook "policy.example.com" denied the request: no headless Services')


@pytest.fixture
async def cluster(tmp_path, monkeypatch):
    monkeypatch.setattr(tasks, "TIMEOUT_SECONDS", 60)
    for module in (disks, launches, leases, pods):
        monkeypatch.setattr(module, "CACHE_SYNC_SECONDS", 0)
    async with silent_cluster(tmp_path, settings(volumes=disk_values.ONLY_A_WORKSPACE)) as silent:
        for number, name in ((1, "ada"), (2, "bob")):
            await silent.services.context.db.run(owners.link_account, number, name, None, ())
        silent.services.queue.records.gates.clear()
        silent.put("storageclasses", disk_values.CLASSES["csi"])
        for name in "ab":
            room = {"cpu": "96", "memory": "1Ti", "pods": "110", GPU: "8"}
            status = {"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]}
            silent.put("nodes", {"metadata": {"name": name, "labels": H100}, "spec": {}, "status": status})
        await silent.refresh()
        yield silent


async def add_job(cluster, job_id, *, owner=ADA.owner, nodes=1, template=None, gpus=8):
    asked = launch(gpu=f"h100:{gpus}" if gpus else "cpu", nodes=nodes)
    described = {"name": None, "owner": owner, "launcher": "plain", "image": "i", "command": ["x"]}
    facts = JobFacts(
        **described, gpus=gpus, nodes=nodes, retries=0, output_dir=None, time_limit=timedelta(hours=1)
    )
    job = Job(
        id=job_id,
        kind="job",
        owner_id=owner,
        gpu_type="h100" if gpus else None,
        state="queued",
        facts=facts.model_dump(mode="json"),
        status={},
        request=asked.request.model_dump(),
        template=template or asked.template.model_dump(),
        search_text="",
        submitted_at=now(),
    )
    await cluster.services.context.db.run(stored_jobs.add, job, [], 10)
    cluster.services.context.jobs_changed.notify()


async def passes(cluster, count=1):
    """Whole passes of the runner, as if each pause before a retry were over."""
    runner, queue = cluster.services.jobs.runner, cluster.services.queue
    for _ in range(count):
        failures = queue.records.backoff._failures
        failures.update({key: each._replace(retry_at=each.retry_at - 60) for key, each in failures.items()})
        queue._rests_until = queue._stands_until = 0
        await runner.reconcile()
        await runner._tasks.wait(list(runner._tasks.running), 60)


def refuse(cluster, kind, verdict, *, in_dry_runs=True):
    async def admission(request):
        return verdict if kind in request.path and (in_dry_runs or "dryRun" not in request.query) else None

    cluster.admission = admission


def hang(cluster, text):
    """Writes with this text in their path or body get no answer. Returns the event of the first."""
    reached = asyncio.Event()

    async def admission(request):
        if text in request.path + await request.text():
            reached.set()
            await asyncio.Event().wait()

    cluster.admission = admission
    return reached


async def states(cluster, *job_ids):
    return [(await cluster.services.jobs.row(each)).state for each in job_ids]


def made(cluster):
    return sorted(name for kind, name in cluster.objects if kind == "jobs")


@pytest.mark.parametrize(
    ("verdict", "cause"),
    [(NO_VERB, "cannot create"), (NO_BACKEND, "failed calling webhook"), (QUOTA, "few"), (NEW_QUOTA, "few")],
)
async def test_a_job_whose_service_is_refused_waits_with_the_cause_and_holds_nothing(cluster, verdict, cause):
    refuse(cluster, "services", verdict)
    await add_job(cluster, "wide", nodes=2)
    await passes(cluster, 3)
    await add_job(cluster, "other", owner="gh2")
    await passes(cluster)
    assert await states(cluster, "wide", "other") == ["queued", "starting"]
    assert cause in (await cluster.services.jobs.get("wide")).message
    assert made(cluster) == [names.launch("other", 1)]

    await cluster.services.jobs.cancel(["wide"], "No more.")
    cluster.admission = None
    await passes(cluster, 2)
    assert await states(cluster, "wide") == ["cancelled"]
    assert made(cluster) == [names.launch("other", 1)]


async def test_a_launch_that_fails_halfway_is_undone_and_goes_again(cluster):
    refuse(cluster, "services", QUOTA, in_dry_runs=False)
    await add_job(cluster, "wide", nodes=2)
    await passes(cluster)
    await cluster.refresh()
    cluster.admission = None
    await passes(cluster)
    assert cluster.written("DELETE") == [names.launch("wide", 1)]
    del cluster.objects["jobs", names.launch("wide", 1)]
    await cluster.refresh()
    await passes(cluster, 2)
    job = await cluster.services.jobs.get("wide")
    assert (job.state, job.attempts, made(cluster)) == ("starting", [], [names.launch("wide", 2)])


async def test_a_job_that_can_never_be_launched_fails_alone(cluster):
    refuse(cluster, "services", DENIED)
    await add_job(cluster, "wide", nodes=2)
    await add_job(cluster, "garbled", template={"pod": 3})
    await add_job(cluster, "other", owner="gh2")
    await passes(cluster, 3)
    assert await states(cluster, "wide", "garbled", "other") == ["failed", "failed", "starting"]
    assert "no headless Services" in (await cluster.services.jobs.get("wide")).message


async def test_a_call_that_hangs_holds_up_neither_another_job_nor_its_own_cancel(cluster):
    reached = hang(cluster, names.launch("slow", 1))
    await add_job(cluster, "slow")
    await cluster.services.jobs.runner.reconcile()
    await reached.wait()
    await add_job(cluster, "other", owner="gh2")
    cluster.services.queue._rests_until = 0
    await cluster.services.jobs.runner.try_now(["other"])
    await cluster.services.jobs.cancel(["slow"], "No more.")
    assert await states(cluster, "slow", "other") == ["cancelled", "starting"]
    capacity = cluster.services.cluster.capacity()
    assert sum(capacity.free(node, GPU) for node in capacity.nodes) == 8


async def test_a_waiting_pod_whose_service_is_refused_gets_no_turn_until_dry_runs_pass(cluster, monkeypatch):
    services, base_pod = cluster.services, BasePod(ADA, "", SERVER, ())
    records, options = services.queue.records, PodOptions(gpu="h100:8", nodes=2)
    monkeypatch.setattr(services.ssh, "publish", AsyncMock())
    monkeypatch.setattr(services.ssh, "ticket_key", AsyncMock(return_value="key"))

    async def is_ready_after_its_pause():
        records.backoff.clear(waiting.id)
        await services.starts.stalled.reconcile()
        await services.queue.replan()
        return services.queue.placement(waiting.id).is_ready

    refuse(cluster, "services", QUOTA)
    with pytest.raises(Refusal, match="is in the queue"):
        await services.starts.create(base_pod, options, {}, None)
    [waiting] = records.pods.values()
    assert not await is_ready_after_its_pause()
    refuse(cluster, "services", NONE_ALLOWED)
    assert not await is_ready_after_its_pause()
    assert "few" in services.queue.waiting(waiting.id).message
    cluster.admission = None
    assert await is_ready_after_its_pause()


async def test_one_users_jobs_that_get_no_node_hold_up_only_their_own(cluster):
    theirs = [f"stuck{number}" for number in range(5)]
    for job_id in theirs:
        await add_job(cluster, job_id, gpus=0)
    await passes(cluster)
    await add_job(cluster, "other", owner="gh2", gpus=0)
    await passes(cluster)
    assert await states(cluster, *theirs, "other") == ["starting"] * 4 + ["queued", "starting"]
    assert (await cluster.services.jobs.get(theirs[-1])).reason == "waiting_in_line"


@pytest.mark.parametrize("cause", ["a cancel", "a cancel after half an extension", "a preemption"])
async def test_a_rank_is_stopped_though_its_pod_cannot_be_changed(cluster, monkeypatch, cause):
    async def admission(request):
        return NO_BACKEND if request.method == "PATCH" else None

    await test_stale_cache.add_job(cluster)
    cluster.put("pods", test_stale_cache.rank())
    if "extension" in cause:
        extended = test_stale_cache.rank(120)
        extended["metadata"] |= {"name": "extended", "uid": "extended"}
        extended["metadata"]["annotations"][RANK_ANNOTATION] = "1"
        cluster.put("pods", extended)
    await cluster.refresh()
    cluster.admission = admission
    if cause == "a preemption":
        monkeypatch.setattr(type(cluster.services.queue), "victims", [test_stale_cache.LAUNCH.name])
        await passes(cluster)
    else:
        await cluster.services.jobs.cancel([test_stale_cache.LAUNCH.job_id], "No more.")
    assert "pod" in cluster.written("DELETE")


@pytest.mark.parametrize(("state", "graces"), [("waiting", [1]), ("running", [])])
async def test_a_past_launchs_rank_that_has_not_begun_gets_no_grace(cluster, state, graces):
    given, pod = [], test_stale_cache.rank()

    async def admission(request):
        if request.method == "DELETE" and "/pods/" in request.path:
            given.append((await request.json()).get("gracePeriodSeconds"))

    await test_stale_cache.add_job(cluster, "cancelled")
    pod["status"] = rank_pod(started=state == "running")["status"]
    cluster.put("pods", pod)
    cluster.put("jobs", job_manifest(test_stale_cache.LAUNCH))
    await cluster.refresh()
    cluster.admission = admission
    await passes(cluster)
    assert given == graces
    assert test_stale_cache.LAUNCH.name in cluster.written("DELETE")


async def test_an_extension_that_is_refused_leaves_the_time_limit_as_it_was(cluster):
    await test_stale_cache.add_job(cluster)
    pod = test_stale_cache.rank()
    pod["spec"]["containers"][0]["image"] = "lab/torch:1"
    cluster.put("pods", pod)
    await cluster.refresh()
    services, job_id = cluster.services, test_stale_cache.LAUNCH.job_id
    facts = facts_of(await services.jobs.row(job_id)).model_copy(update={"time_limit": timedelta(hours=2)})
    await services.context.db.run(stored_jobs.save_facts, job_id, facts)
    refuse(cluster, "pods", NO_BACKEND)
    with pytest.raises(Refusal, match="failed calling webhook"):
        await services.leases.extend(services.cluster.allocations()[test_stale_cache.LAUNCH.name], "1h")
    assert facts_of(await services.jobs.row(job_id)).time_limit == timedelta(hours=2)


async def test_gpus_stay_taken_until_the_cache_shows_their_job_or_it_is_known_to_be_gone(
    cluster, monkeypatch
):
    monkeypatch.setattr(expected, "SECONDS_BEFORE_ASKING", 0)
    for job_id in ("first", "second", "third"):
        await add_job(cluster, job_id)
        await passes(cluster)
        await cluster.services.cluster.expected.reconcile()
    assert made(cluster) == [names.launch("first", 1), names.launch("second", 1)]
    await passes(cluster)
    assert (await cluster.services.jobs.get("third")).queue.estimated_start

    del cluster.objects["jobs", names.launch("first", 1)]
    await cluster.services.cluster.expected.reconcile()
    await add_job(cluster, "fourth")
    capacity = cluster.services.cluster.capacity()
    assert sum(capacity.free(node, GPU) for node in capacity.nodes) == 8
    await cluster.refresh()
    capacity = cluster.services.cluster.capacity()
    assert sum(load.requests[GPU] for load in capacity.loads) == 8


@pytest.mark.parametrize("change", ["a resize", "an extension"])
async def test_one_users_slow_change_holds_up_no_start_of_anothers(cluster, change):
    cluster.put(CLAIMS, disk_values.disk("workspace"))
    cluster.put("pods", dev_pod())
    await cluster.refresh()
    services, reached = cluster.services, hang(cluster, CLAIMS + "/" if change == "a resize" else "pods/pod")
    slow = asyncio.create_task(
        services.storage.changes.resize(DiskOwner(ADA, ()), "workspace", "60Gi")
        if change == "a resize"
        else services.leases.extend(services.cluster.allocations()["first"], "1h")
    )
    await asyncio.wait([slow, asyncio.create_task(reached.wait())], return_when=asyncio.FIRST_COMPLETED)
    await add_job(cluster, "other", owner="gh2")
    await passes(cluster)
    assert (await states(cluster, "other"), slow.done() and slow.result()) == (["starting"], False)
    if change == "an extension":
        planned_with = (await services.queue.cluster_state([])).allocations["first"]
        assert planned_with.expires_at > now() + timedelta(minutes=110)
    slow.cancel()


@pytest.mark.parametrize("end", ["tomorrow", "2030-01-01T12:00"])
async def test_a_pod_that_was_spoiled_by_hand_stops_no_other_lease_or_start(cluster, end):
    spoiled = dev_pod(uid="spoiled")
    spoiled["metadata"] |= {"name": "spoiled", "annotations": {names.EXPIRES_AT: end}}
    cluster.put("pods", spoiled)
    cluster.put("pods", dev_pod(minutes=-1))
    await cluster.refresh()
    await add_job(cluster, "other")
    await passes(cluster)
    await cluster.services.pods.reconcile({"pod", "spoiled"})
    assert (await states(cluster, "other"), cluster.written("DELETE")) == (["starting"], ["pod"])


async def test_a_multi_node_pod_that_cannot_be_followed_holds_up_no_other(cluster):
    for name in ("stuck", "free"):
        peer = dev_pod(uid=name)
        peer["metadata"] |= {"name": name}
        peer["metadata"]["labels"][names.HEAD] = f"gone-{name}"
        peer["metadata"]["annotations"] = {names.HEAD_NAME: "gone", names.EXPIRES_AT: timestamp(now())}
        cluster.put("pods", peer)
    await cluster.refresh()
    refuse(cluster, "pods/stuck", NO_BACKEND)
    await cluster.services.multi_node.reconcile()
    assert cluster.written("DELETE") == ["free"]


@pytest.mark.parametrize(("gates", "goes_on"), [([], True), ([GATE], False), (None, False)])
async def test_a_multi_node_start_needs_the_hub_until_all_its_pods_are_let_go(cluster, gates, goes_on):
    head, peer = dev_pod(), dev_pod(uid="peer")
    head["metadata"]["annotations"][names.NODE_COUNT] = "2"
    if gates is not None:
        peer["metadata"]["name"], peer["metadata"]["labels"][names.HEAD] = "peer", "first"
        peer["spec"]["schedulingGates"] = gates
        cluster.put("pods", peer)
    await cluster.refresh()
    assert cluster.services.multi_node.is_let_go(head) == goes_on


async def test_the_queue_is_planned_before_it_is_first_shown(cluster):
    await add_job(cluster, "first")
    assert [request.id for _, request in await cluster.services.panel.waiting()] == ["first"]


async def test_a_waiting_pod_is_planned_with_no_job_to_launch_and_once_in_a_pass(cluster):
    queue, loop = cluster.services.queue, cluster.services.context.loop
    for name in ("first", "second"):
        item = QueueItem(name, "pod", ADA.owner, name, ResourceRequest(), now())
        await queue.records.save_pod(item, name, {})
        await queue.refresh()
    assert [item.id for item in queue.requests()] == ["first"]
    loop.pass_began, queue._next_refresh = time.monotonic(), 0
    await queue.refresh()
    assert [item.id for item in queue.requests()] == ["first", "second"]


async def test_a_slow_plan_of_the_queues_own_step_delays_no_launch(cluster, monkeypatch):
    monkeypatch.setattr(planning, "_QUICK_PASS", -60)
    await add_job(cluster, "first")
    await cluster.services.queue.refresh()
    await cluster.services.jobs.runner.try_now(["first"])
    assert await states(cluster, "first") == ["starting"]
