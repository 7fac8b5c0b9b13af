"""Why anyone's job failed. It takes `read:servers` over the job's owner."""

from devpod_spawner.control.admin.support import inspect_job
from devpod_spawner.core.api.results.operations import InspectedJob
from devpod_spawner.core.errors import Refusal
from devpod_spawner.hub.api.admin.targets import anyones_job, owner_as_the_hub_has_them, rights_of
from devpod_spawner.hub.api.base import Call, endpoint


@endpoint("GET admin/jobs/{job_id}", {200: InspectedJob}, access="admin")
async def inspect_users_job(call: Call, job_id: str) -> InspectedJob:
    """A job's states, events and nodes, without its command, variables, code or output. The look is audited."""
    control, rights, job = call.control, rights_of(call), await anyones_job(call, job_id)
    if not rights.see.covers(await owner_as_the_hub_has_them(call, job.owner_id)):
        raise Refusal("forbidden", "Your role does not cover this user's pods and jobs.")
    found = await inspect_job(control.context, control.queue, job)
    await control.audit.record(
        rights.actor, "inspect", await control.context.directory.person(job.owner_id), job.id, ""
    )
    return found
