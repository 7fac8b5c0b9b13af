"""Submitting pipelines and reruns, and following them, against a scripted API server."""

from dataclasses import replace
from unittest.mock import AsyncMock

import pytest

from devpod_spawner.control.context import now
from devpod_spawner.control.job_rows import save_states, status_of
from devpod_spawner.control.jobs.new_rows import NewJob, NewPipeline
from devpod_spawner.control.jobs.removal import removable_outputs
from devpod_spawner.control.workloads import BasePod
from devpod_spawner.core.api.requests import ListJobs, SubmitJob
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.jobs.outcome import Outcome
from devpod_spawner.core.jobs.reruns import ITSELF, Folder, Reuse
from devpod_spawner.store.models import Job
from tests.control import test_own_failures
from tests.control.test_own_failures import add_job, passes
from tests.core.jobs.values import SERVER
from tests.core.values import ADA

cluster = test_own_failures.cluster


@pytest.fixture
def jobs(cluster, monkeypatch):
    """The hub's jobs, behind a gate, so that those in the queue stay there."""
    monkeypatch.setattr(cluster.services.ssh, "publish", AsyncMock())
    monkeypatch.setattr(cluster.services.ssh, "ticket_key", AsyncMock(return_value="key"))
    cluster.services.queue.records.gates.append(lambda _: Refusal("closed", "Not now."))
    return cluster.services.jobs


def new(job_id, **asked):
    return NewJob(BasePod(ADA, "", SERVER, ()), SubmitJob(**{"command": "x", "gpu": "h100"} | asked), job_id)


async def submit(jobs, *steps, pipeline=None):
    placed = [replace(step, place=place) for place, step in enumerate(steps)] if pipeline else steps
    whole = pipeline and NewPipeline(None, [step.id for step in steps], id=pipeline)
    return await jobs.submit(placed, steps[0].request, whole)


async def end(cluster, job_id, state):
    row = await cluster.services.jobs.row(job_id)
    await save_states(
        cluster.services.context, state, {row: status_of(row).with_outcome(Outcome(state), now())}
    )
    await passes(cluster)


async def in_the_queue(cluster):
    return [item.id for item in await cluster.services.queue.records.items()]


async def test_a_job_has_no_place_until_its_dependency_ends_and_then_goes_to_the_back(cluster, jobs):
    await submit(jobs, new("a"))
    sweep = await submit(jobs, new("s", after=["a"], command="x {{ n }}", sweep={"n": "1,2"}))
    await submit(jobs, new("later"))
    await passes(cluster, 2)
    assert (sweep.state, sweep.reason, sweep.queue) == ("queued", "dependency", None)
    assert await in_the_queue(cluster) == ["a", "later"]
    await end(cluster, "a", "succeeded")
    items = sorted(await cluster.services.queue.records.items(), key=lambda item: item.queued_at)
    assert [item.id for item in items] == ["later", "s-1", "s-2"]


async def test_one_failure_cancels_the_chain_and_lets_a_step_for_any_end_go(cluster, jobs):
    sweep = new("b", after=["a"], command="x {{ n }}", sweep={"n": "1,2"})
    await submit(jobs, new("a"), sweep, new("c", after=["b"]), new("d", after_any=["c"]), pipeline="p")
    assert await in_the_queue(cluster) == ["a"]
    await end(cluster, "a", "failed")
    assert [(await jobs.get(each)).reason for each in ("b", "b-2", "c")] == ["dependency_failed"] * 3
    assert await in_the_queue(cluster) == ["d"]
    await end(cluster, "d", "succeeded")
    whole = await jobs.get("p")
    assert (whole.state, whole.reason) == ("failed", "step_failed")
    assert [step.state for step in whole.steps] == ["failed", "cancelled", "cancelled", "succeeded"]


async def test_a_cancelled_pipeline_starts_no_further_step(cluster, jobs):
    await submit(jobs, new("a"), new("b", after_any=["a"]), pipeline="p")
    await jobs.cancel(["p"], "No more.")
    assert [(await jobs.get(each)).state for each in "abp"] == ["cancelled"] * 3


async def test_a_pipeline_with_one_impossible_step_leaves_nothing(jobs):
    with pytest.raises(Refusal) as refused:
        await submit(jobs, new("a"), new("b", after=["a"], nodes=9), pipeline="p")
    assert refused.value.field.startswith("steps.1")
    assert await jobs.of_owner(ADA.owner, ListJobs()) == []


async def test_anothers_job_is_as_unknown_as_one_that_never_was(cluster, jobs):
    await add_job(cluster, "bobs", owner="gh2")
    messages = set()
    for name in ("bobs", "bob", "none"):
        with pytest.raises(Refusal) as refused:
            await submit(jobs, new("a", after_any=[name]))
        messages.add((refused.value.reason, refused.value.message.replace(name, "")))
    assert len(messages) == 1


async def test_two_jobs_never_write_to_one_folder_at_once(cluster, jobs):
    again = replace(new("b"), reuse=Reuse({ITSELF: Folder("a")}))
    await submit(jobs, new("a"))
    with pytest.raises(Refusal, match="The job a is queued"):
        await submit(jobs, again)
    await end(cluster, "a", "failed")
    assert (await submit(jobs, again)).output_id == "a"
    with pytest.raises(Refusal, match="The job b is queued"):
        await submit(jobs, replace(again, id="c"))


async def test_a_job_is_found_by_its_name_or_the_start_of_its_id(jobs):
    await submit(jobs, new("bcdf", name="base line"))
    await submit(jobs, new("bcdg", name="base line", command="x {{ n }}", sweep={"n": "1,2"}))
    await submit(jobs, new("xzxzx", name="bcdf"))
    typed = ("bcdf", "base line", "xzx", "bcdg-2")
    assert [(await jobs.find(each, ADA.owner)).id for each in typed] == ["bcdf", "bcdg", "xzxzx", "bcdg-2"]
    with pytest.raises(Refusal, match="Several ids"):
        await jobs.find("bcd", ADA.owner)
    with pytest.raises(Refusal, match="You have no job"):
        await jobs.find("base line", "gh2")


async def test_a_removal_names_all_jobs_whose_work_would_go_and_spares_what_one_needs(cluster):
    db = cluster.services.context.db

    async def add(job_id, folder=None, *, kind="job", state="failed", ran=True, **more):
        facts = {
            "name": None,
            "owner": "ada",
            "gpus": 0,
            "nodes": 1,
            "launcher": "",
            "image": "",
            "retries": 0,
        }
        facts |= {
            "command": [],
            "output_dir": folder and f"/o/{folder.replace('-', '/')}",
            "output_id": folder,
        }
        times = {"started_at": ran, "finished_at": state == "failed"}
        row = Job(
            **{"id": job_id, "owner_id": ADA.owner, "kind": kind, "state": state, "facts": facts | more},
            status={name: now().isoformat() for name in times if times[name]},
            sweep_id=job_id.partition("-")[0] if "-" in job_id else None,
            search_text="",
            submitted_at=now(),
        )
        await db.run(lambda session: session.add(row))

    async def clean(job_id):
        found = await db.run(removable_outputs, await cluster.services.jobs.row(job_id))
        return sorted(found.folders), found.shared_with

    await add("old", "old")
    await add("new", "old")
    await add("unstarted", "old", ran=False)
    assert [await clean("old"), await clean("new")] == [(["old"], ["new"]), (["old"], ["old"])]
    await add("reader", "reader", state="queued", upstream={"after": "new"})
    with pytest.raises(Refusal, match="reader is queued"):
        await clean("old")

    for sweep, trials in (("s", {"s-1": "s-1", "s-2": "s-2"}), ("t", {"t-2": "s-3"})):
        await add(sweep, "s", kind="sweep")
        for trial, folder in trials.items():
            await add(trial, folder)
    assert [await clean("t"), await clean("s-2")] == [(["s"], ["s"]), (["s-2"], [])]

    for pipeline, steps, first in (("p", ["a", "b"], None), ("q", ["a", "c"], "p")):
        for step in steps[bool(first) :]:
            await add(step, step, pipeline=pipeline)
        await add(pipeline, kind="pipeline", step_ids=steps, rerun_of=first)
    assert [await clean("p"), await clean("q")] == [(["a", "b"], ["q"]), (["c"], [])]
