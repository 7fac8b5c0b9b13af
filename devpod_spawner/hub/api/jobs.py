"""Jobs, sweeps, and the ways into their pods and files."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from devpod_spawner.control.job_rows import check_rank
from devpod_spawner.control.jobs.launchers import launcher_views
from devpod_spawner.control.jobs.removal import removable_outputs
from devpod_spawner.control.jobs.submissions import Submit
from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import EnterJob, ExtendPod, ListJobs, RerunJob, SubmitJob
from devpod_spawner.core.api.requests.pipelines import SubmitPipeline
from devpod_spawner.core.api.results.outputs import RemovableOutputs
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.jobs.outcome import CANCELLED_BY_OWNER
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.api.job_requests import Batch, jobs_again, new_job, new_pipeline, request_again


@endpoint("GET launchers", {200: list[results.Launcher]})
async def list_launchers(call: Call) -> list[results.Launcher]:
    """The ways to start a command on a job's nodes."""
    return launcher_views()


@endpoint("GET jobs", {200: list[results.Job]}, query=ListJobs)
async def list_jobs(call: Call, query: ListJobs) -> list[results.Job]:
    """Your jobs and sweeps, newest first."""
    return await call.control.jobs.of_owner(call.owner, query)


@endpoint("POST jobs", {201: results.Job, 200: results.DryRun}, body=SubmitJob)
async def submit_job(call: Call, request: SubmitJob) -> results.Job | results.DryRun:
    """Submit a job or a sweep. One that does not fit yet waits its turn.

    With `?notices=first`, a request that would get notices makes no job, and the answer is 200 with those as
    `warnings`. Show them, and send it again without that.
    """

    async def make() -> Batch:
        return [await new_job(call, request)], None

    return await _submit(call, request, make)


@endpoint("POST pipelines", {201: results.Job, 200: results.DryRun}, body=SubmitPipeline)
async def submit_pipeline(call: Call, request: SubmitPipeline) -> results.Job | results.DryRun:
    """Submit a pipeline. It is then read, cancelled and rerun under `jobs`. `?notices=first` is as for a job."""
    return await _submit(call, request, partial(new_pipeline, call, request))


async def _submit(
    call: Call, as_sent: Submit, make: Callable[[], Awaitable[Batch]]
) -> results.Job | results.DryRun:
    jobs = call.control.jobs
    call.servers.check_may_start()
    if not as_sent.dry_run and (earlier := await jobs.repeated(call.owner, as_sent)):
        return earlier
    new, pipeline = await make()
    if as_sent.dry_run:
        return await jobs.preview(new)
    # In the query, since an older hub refuses a body with a key that it does not know.
    notices_first = call.get_query_argument("notices", None) == "first"
    return await jobs.submit(new, as_sent, pipeline, notices_first=notices_first)


@endpoint("GET jobs/{job_id}", {200: results.Job})
async def read_job(call: Call, job_id: str) -> results.Job:
    """One job, sweep, trial or pipeline. Its name, or the start of its id, does too, also to cancel or rerun it."""
    job = await call.control.jobs.get((await call.control.jobs.find(job_id, call.owner)).id)
    call.control.interactive.note_asked(job.id)
    return job


@endpoint("GET jobs/{job_id}/trials", {200: list[results.Job]})
async def list_trials(call: Call, job_id: str) -> list[results.Job]:
    """A sweep's trials, in order. A plain job has none."""
    return await call.control.jobs.trials(job_id, call.owner)


@endpoint("GET jobs/{job_id}/request", {200: dict[str, Any]})
async def read_request(call: Call, job_id: str) -> dict[str, Any]:
    """The body of a submit that would repeat a job or a sweep, without the fields that have their defaults."""
    job = await call.control.jobs.find(job_id, call.owner)
    if job.kind == "pipeline":
        check_rank(job, 0)
    return (await request_again(call, job, {})).model_dump(mode="json", exclude_defaults=True)


@endpoint("GET jobs/{job_id}/removable-outputs", {200: RemovableOutputs})
async def list_removable_outputs(call: Call, job_id: str) -> RemovableOutputs:
    """Its output folders, and the other jobs whose work they hold. Refused while a job still needs one."""
    return await call.control.context.db.run(
        removable_outputs, await call.control.jobs.find(job_id, call.owner)
    )


@endpoint("POST jobs/{job_id}/cancel", {200: results.Job})
async def cancel_job(call: Call, job_id: str) -> results.Job:
    """Cancel a job, a sweep or a pipeline. A running job gets SIGTERM, and stays `running` until it has ended."""
    job = await call.control.jobs.find(job_id, call.owner)
    await call.control.jobs.cancel([job.id], CANCELLED_BY_OWNER)
    return await call.control.jobs.get(job.id)


@endpoint("POST jobs/{job_id}/extend", {200: results.Job}, body=ExtendPod)
async def extend_job(call: Call, request: ExtendPod, job_id: str) -> results.Job:
    """Add to a running job's time limit, unless that would break a booking or a held start."""
    await call.control.leases.extend(await _allocation_of(call, job_id), request.by)
    return await call.control.jobs.get((await call.control.jobs.find(job_id, call.owner)).id)


@endpoint("GET jobs/{job_id}/extension", {200: results.Extension})
async def read_jobs_extension(call: Call, job_id: str) -> results.Extension:
    """The most that could be added to a running job's time limit now."""
    return await call.control.leases.offer(await _allocation_of(call, job_id))


async def _allocation_of(call: Call, job_id: str) -> Allocation:
    job = await call.control.jobs.find(job_id, call.owner)
    check_rank(job, 0)
    await call.control.cluster.current()
    if not (allocation := call.control.jobs.allocation_of(job)):
        raise Refusal("job_not_running", f"Job {job.id} is {job.state}. Only a running job can be extended.")
    return allocation


@endpoint("POST jobs/{job_id}/rerun", {201: results.Job, 200: results.DryRun}, body=RerunJob)
async def rerun_job(call: Call, request: RerunJob, job_id: str) -> results.Job | results.DryRun:
    """Submit the same request again, as a new job. A pipeline, or a step of one, gives a new pipeline."""
    job = await call.control.jobs.find(job_id, call.owner)
    # With the id, so that a key that was used for another job's rerun is refused.
    as_sent = request.model_copy(update={"changes": {job_id: request.changes}})
    return await _submit(call, as_sent, partial(jobs_again, call, job, request))


@endpoint("POST jobs/{job_id}/ticket", {200: results.Ticket}, body=EnterJob)
async def issue_job_ticket(call: Call, request: EnterJob, job_id: str) -> results.Ticket:
    """A ticket that opens SSH connections to one rank of a running job, for a minute."""
    pod = call.control.jobs.pod_of_rank(await call.control.jobs.row(job_id, call.owner), request.rank)
    return await call.ticket_for(pod, "ssh")


@endpoint("POST files", {200: results.Ticket})
async def issue_files_ticket(call: Call) -> results.Ticket:
    """A ticket to upload snapshots and download outputs, for a minute. It starts your files pod if need be."""
    call.servers.check_may_start()
    return await call.ticket_for(await call.servers.files_pod(call), "files")
