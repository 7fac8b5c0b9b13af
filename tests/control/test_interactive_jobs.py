"""The hub ends the interactive jobs that nobody can use any more, and no others."""

from datetime import timedelta

import pytest

from devpod_spawner.control.context import now
from devpod_spawner.control.job_rows import facts_of
from devpod_spawner.control.jobs import interactive
from devpod_spawner.core.api.requests import ListJobs
from devpod_spawner.core.errors import Refusal
from devpod_spawner.store import jobs as stored
from tests.control import test_own_failures
from tests.control.test_own_failures import add_job, made, passes
from tests.core.jobs.test_interactive import dev_pod, kernel_launch
from tests.core.values import ADA

cluster = test_own_failures.cluster


@pytest.fixture
async def jobs(cluster):
    """Has the job `kernel`, whose dev pod runs, and the batch job `batch`."""
    template, services = kernel_launch().template, cluster.services
    cluster.put("pods", dev_pod())
    await cluster.refresh()
    await add_job(cluster, "batch", gpus=1)
    await add_job(cluster, "kernel", gpus=2, template=template.model_dump())
    facts = facts_of(await services.jobs.row("kernel")).model_copy(
        update={"interactive": template.interactive}
    )
    await services.context.db.run(stored.save_facts, "kernel", facts)
    return services.jobs


async def cancel_messages(cluster):
    await cluster.services.interactive.reconcile()
    return [(await cluster.services.jobs.row(each)).cancel_message for each in ("batch", "kernel")]


async def test_it_is_listed_apart_and_never_run_again(cluster, jobs):
    assert [job.id for job in await jobs.of_owner(ADA.owner, ListJobs())] == ["batch"]
    [job] = await jobs.of_owner(ADA.owner, ListJobs(interactive=True))
    assert (job.id, job.interactive, job.pod) == ("kernel", "kernel", "default")
    with pytest.raises(Refusal, match="Only batch jobs run again"):
        await jobs.request_of(await jobs.row("kernel"))


@pytest.mark.parametrize("change", [{"deletionTimestamp": now().isoformat()}, {"uid": "a-later-pod"}])
async def test_it_ends_with_its_pod(cluster, jobs, change):
    await passes(cluster)
    assert len(made(cluster)) == 2
    assert await cancel_messages(cluster) == [None, None]
    cluster.put("pods", dev_pod() | {"metadata": dev_pod()["metadata"] | change})
    await cluster.refresh()
    assert await cancel_messages(cluster) == [None, "Its dev pod default was stopped."]


async def test_a_cache_that_lacks_its_pod_does_not_end_it(cluster, jobs):
    del cluster.objects["pods", "jupyter-ada"]
    await cluster.refresh()
    cluster.put("pods", dev_pod())
    assert await cancel_messages(cluster) == [None, None]


async def test_it_waits_only_while_someone_asks_about_it(cluster, jobs):
    service, too_long = cluster.services.interactive, interactive.ABANDONED_AFTER + timedelta(seconds=1)
    await service.reconcile()
    service._asked_at["kernel"] -= too_long.total_seconds()
    service.note_asked("kernel")
    assert await cancel_messages(cluster) == [None, None]
    service._asked_at["kernel"] -= too_long.total_seconds()
    assert await cancel_messages(cluster) == [None, "Nothing had waited for it for 2m."]
