"""Interactive jobs: GPU kernels and shells. Once started, they have the routes of any job."""

from dataclasses import replace

from devpod_spawner.core.api import results
from devpod_spawner.core.api.requests.interactive import StartInteractive
from devpod_spawner.core.errors import Refusal, about
from devpod_spawner.core.hardware.catalog import choose_gpu
from devpod_spawner.core.hardware.gpu_lists import each_choice
from devpod_spawner.core.jobs.interactive import check_can_attach, interactive_of, job_request
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.api.job_requests import new_job


@endpoint("POST pods/{name}/interactive", {201: results.Job}, body=StartInteractive)
async def start_interactive(call: Call, request: StartInteractive, name: str) -> results.Job | results.DryRun:
    """Run a GPU kernel or a shell as a job that ends with this dev pod. A shell needs no running pod.

    While it waits, read it at least once a minute, or it is cancelled.
    """
    servers, jobs, cluster = call.servers, call.control.jobs, call.control.cluster
    servers.check_may_start()
    server, as_job = servers.server_named(name), job_request(request, name)
    if earlier := await jobs.repeated(call.owner, as_job):
        return earlier
    await cluster.current()
    try:
        pod = servers.running_pod(server)
    except Refusal:
        if request.purpose == "kernel":
            raise
        pod = None
    interactive = interactive_of(request, name, pod)
    catalog = cluster.capacity().catalog
    for choice in each_choice(request.gpu, catalog):
        with about("gpu"):
            gpu = choose_gpu(choice, catalog, servers.person.groups)
        check_can_attach(request.purpose, gpu, pod, cluster.claims.items)
    new = await new_job(call, as_job)
    return await jobs.submit([replace(new, base_pod=replace(new.base_pod, interactive=interactive))], as_job)


@endpoint("POST jobs/{job_id}/keep", {200: results.Job})
async def keep_job(call: Call, job_id: str) -> results.Job:
    """Start the idle time of a GPU kernel or a shell again from zero, and call off a warning."""
    job = await call.control.jobs.row(job_id, call.owner)
    if not (allocation := call.control.jobs.allocation_of(job)):
        raise Refusal("job_not_running", f"Job {job.id} is {job.state}, so there is nothing to keep.")
    await call.control.idle.keep(allocation)
    return await call.control.jobs.get(job.id)
