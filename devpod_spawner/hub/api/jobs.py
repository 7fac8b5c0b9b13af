"""Jobs, sweeps, and the ways into their pods and files."""

from dataclasses import replace

from devpod_spawner.control.job_rows import check_rank
from devpod_spawner.control.jobs.launchers import launcher_views
from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests import EnterJob, ExtendPod, ListJobs, RerunJob, SubmitJob
from devpod_spawner.core.errors import Refusal, about
from devpod_spawner.core.jobs.command import with_leading_variables
from devpod_spawner.core.storage.choice import workspace_for_a_job
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.config.options import UNLISTED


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
    servers, jobs = call.servers, call.control.jobs
    servers.check_may_start()
    if not request.dry_run and (earlier := await jobs.repeated(call.owner, request)):
        return earlier
    with about("pod"):
        server = servers.server_named(request.pod or names.DEFAULT_POD)
    base_pod, settled = await servers.base_pod_for_job(server, request, call)
    disk, notices = workspace_for_a_job(
        request, names.pod_of_server(server), servers.workspace_of(server), call.plugin.settings.home
    )
    base_pod = replace(base_pod, disk=disk, notices=notices)
    settled = with_leading_variables(settled).model_copy(update={"disk": disk})
    if request.dry_run:
        return await jobs.preview(base_pod, settled)
    # In the query, since an older hub refuses a body with a key that it does not know.
    notices_first = call.get_query_argument("notices", None) == "first"
    return await jobs.submit(base_pod, settled, request, notices_first=notices_first)


@endpoint("GET jobs/{job_id}", {200: results.Job})
async def read_job(call: Call, job_id: str) -> results.Job:
    """One job, sweep or trial."""
    return await call.control.jobs.get(job_id, call.owner)


@endpoint("GET jobs/{job_id}/trials", {200: list[results.Job]})
async def list_trials(call: Call, job_id: str) -> list[results.Job]:
    """A sweep's trials, in order. A plain job has none."""
    return await call.control.jobs.trials(job_id, call.owner)


@endpoint("POST jobs/{job_id}/cancel", {200: results.Job})
async def cancel_job(call: Call, job_id: str) -> results.Job:
    """Cancel a job, or all of a sweep. A running one gets SIGTERM, and stays `running` until it has ended."""
    job = await call.control.jobs.row(job_id, call.owner)
    await call.control.jobs.cancel([job.id], "You cancelled it.")
    return await call.control.jobs.get(job.id)


@endpoint("POST jobs/{job_id}/extend", {200: results.Job}, body=ExtendPod)
async def extend_job(call: Call, request: ExtendPod, job_id: str) -> results.Job:
    """Add to a running job's time limit, unless that would break a booking or a held start."""
    job = await call.control.jobs.row(job_id, call.owner)
    check_rank(job, 0)
    await call.control.cluster.current()
    if not (allocation := call.control.jobs.allocation_of(job)):
        raise Refusal("job_not_running", f"Job {job.id} is {job.state}. Only a running job can be extended.")
    await call.control.leases.extend(allocation, request.by)
    return await call.control.jobs.get(job.id)


@endpoint("POST jobs/{job_id}/rerun", {201: results.Job}, body=RerunJob)
async def rerun_job(call: Call, request: RerunJob, job_id: str) -> results.Job | results.DryRun:
    """Submit the same request again, as a new job."""
    again = await call.control.jobs.request_of(await call.control.jobs.row(job_id, call.owner))
    pod = again.pod if names.server_of_pod(again.pod or "") in call.current_user.orm_spawners else None
    changes: dict[str, object] = {"idempotency_key": request.idempotency_key, "pod": pod}
    if request.profile not in (None, again.profile):
        changes |= {"profile": request.profile, "profile_options": request.profile_options}
    else:
        replaced = request.profile_options
        kept = {
            n: value for n, value in again.profile_options.items() if n.removesuffix(UNLISTED) not in replaced
        }
        changes["profile_options"] = kept | replaced
    return await submit_job(call, again.model_copy(update=changes))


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
