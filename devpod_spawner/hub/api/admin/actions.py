"""What an admin can do to someone's pods, jobs and waiting requests. Each takes `delete:servers` over them."""

from devpod_spawner.control.context import now
from devpod_spawner.core import names
from devpod_spawner.core.api.requests.admin import Act, Cull, Exempt, Extend, Move, Stop
from devpod_spawner.core.api.results.admin import Culled
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal, about, already_started
from devpod_spawner.core.units import parse_duration
from devpod_spawner.hub.api.admin import targets
from devpod_spawner.hub.api.admin.targets import rights_of
from devpod_spawner.hub.api.base import Call, endpoint

_POD = "POST admin/users/{user_name}/pods/{name}"
_JOB = "POST admin/jobs/{job_id}"
_PLACES = {
    "front": "to the front of the queue",
    "back": "to the back of the queue",
    "normal": "to its own place",
}


@endpoint(f"{_POD}/warn", {204: None}, access="admin", body=Act)
async def warn_of_pod(call: Call, request: Act, user_name: str, name: str) -> None:
    """Send the reason to a pod's user: on the dashboard, in the pod and through the webhook."""
    target, servers = await targets.users_pod(call, user_name, name)
    waits = any(each.name == name for each in targets.waiting_pods(call, target.person))
    if not (waits or servers.active(names.server_of_pod(name))):
        raise _neither_runs_nor_waits(target)
    await target.report("warn", "warns you about {}", request.reason)


@endpoint(f"{_POD}/stop", {204: None}, access="admin", body=Stop)
async def stop_pod_with_reason(call: Call, request: Stop, user_name: str, name: str) -> None:
    """Stop someone's dev pod, or take it out of the queue. Their disks stay."""
    target, servers = await targets.users_pod(call, user_name, name)
    if not await targets.stop_pod(target, servers, request.reason, if_waiting=request.if_waiting):
        raise _neither_runs_nor_waits(target)


def _neither_runs_nor_waits(target: targets.Target) -> Refusal:
    return Refusal("pod_stopped", f"The pod {target.id} is neither running nor waiting.")


@endpoint(f"{_POD}/extend", {204: None}, access="admin", body=Extend)
async def extend_users_pod(call: Call, request: Extend, user_name: str, name: str) -> None:
    """Give someone's pod more time. Without `admin:servers` over everyone, its user's own limits hold."""
    target, _ = await targets.users_pod(call, user_name, name)
    await _extend(target, request)


@endpoint(f"{_POD}/exempt", {204: None}, access="admin", body=Exempt)
async def exempt_users_pod(call: Call, request: Exempt, user_name: str, name: str) -> None:
    """Keep someone's pod from being culled for a time, or end that. Its lease still holds."""
    target, _ = await targets.users_pod(call, user_name, name)
    allocation = target.allocation()
    activity = call.control.idle.activity(allocation.key)
    if activity and activity.exempt_until:
        target.rights.check_change_of_exemption(await call.control.audit.last_actor("exempt", target.id))
    if request.duration is None:
        await call.control.idle.exempt(allocation, None)
        await target.report("exempt", "ended the exemption of {} from idle culling", request.reason, "ended")
        return
    with about("duration"):
        duration = parse_duration(request.duration)
    waiting = (
        person
        for person, each in await call.control.panel.waiting()
        if each.gpu_type == allocation.gpu_type and not each.booked_for
    )
    target.rights.check_exempt(target.person, allocation.gpu_type, waiting)
    await call.control.idle.exempt(allocation, now() + duration)
    detail = f"for {format_duration(duration)}"
    await target.report("exempt", f"exempted {{}} from idle culling {detail}", request.reason, detail)


@endpoint(f"{_JOB}/warn", {204: None}, access="admin", body=Act)
async def warn_of_job(call: Call, request: Act, job_id: str) -> None:
    """Send the reason to a job's user: on the dashboard and through the webhook."""
    await (await targets.users_job(call, job_id)).report("warn", "warns you about {}", request.reason)


@endpoint(f"{_JOB}/stop", {204: None}, access="admin", body=Stop)
async def stop_job_with_reason(call: Call, request: Stop, job_id: str) -> None:
    """Cancel someone's job or sweep, running or waiting."""
    target = await targets.users_job(call, job_id)
    if request.if_waiting and (await call.control.jobs.row(job_id)).state != "queued":
        raise already_started(f"The job {job_id}")
    await targets.stop_job(target, request.reason)


@endpoint(f"{_JOB}/extend", {204: None}, access="admin", body=Extend)
async def extend_users_job(call: Call, request: Extend, job_id: str) -> None:
    """Give someone's job more time. Without `admin:servers` over everyone, its user's own limits hold."""
    await _extend(await targets.users_job(call, job_id), request)


async def _extend(target: targets.Target, request: Extend) -> None:
    control = target.call.control
    with about("by"):
        detail = f"by {format_duration(parse_duration(request.by))}"
    await control.cluster.current()
    await control.leases.extend(target.allocation(), request.by, as_admin=target.rights.overrules)
    await target.report("extend", f"extended {{}} {detail}", request.reason, detail)


@endpoint("POST admin/queue/{request_id}/move", {204: None}, access="admin", body=Move)
async def move_request(call: Call, request: Move, request_id: str) -> None:
    """Move a waiting request, or a trial's whole sweep. To the front takes `admin:servers` over everyone."""
    request_id = names.sweep_of(request_id) or request_id
    await call.control.queue.first_plan()
    owner, waiting = call.control.queue.item(request_id)
    name = waiting.name if waiting.kind == "pod" and waiting.name else request_id
    target = await targets.owners_work(call, owner, waiting.kind, name)
    target.rights.check_move(waiting, request.to, await call.control.audit.last_actor("move", target.id))
    await call.control.queue.move(request_id, request.to)
    await target.report("move", f"moved {{}} {_PLACES[request.to]}", request.reason, _PLACES[request.to])


@endpoint("POST admin/cull", {200: Culled}, access="admin", body=Cull)
async def cull_idle(call: Call, request: Cull) -> Culled:
    """Stop the idle dev pods that you may manage, or say who would go. Each probe is asked once more."""
    culled = await call.control.culling.cull(request, rights_of(call))
    if not request.dry_run:
        await call.control.panel.forget()
    return culled
