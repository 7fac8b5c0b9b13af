"""What the admin panel reads. Beyond `admin-ui`, a user's rows take `read:servers` over that user."""

from devpod_spawner.core import admin_views as views
from devpod_spawner.hub.api.admin_rights import rights_of
from devpod_spawner.hub.api.base import Call, endpoint


@endpoint("GET admin/summary", {200: views.Summary}, access="admin")
async def read_summary(call: Call) -> views.Summary:
    """The cluster's GPUs by type, who has held them idle, and what you may do."""
    return await call.control.panel.summary(rights_of(call))


@endpoint("GET admin/work", {200: views.WorkPage}, access="admin", query=views.ListWork)
async def list_work(call: Call, wanted: views.ListWork) -> views.WorkPage:
    """A page of the pods and jobs that are on nodes."""
    return await call.control.panel.work(wanted, rights_of(call))


@endpoint("GET admin/nodes", {200: views.NodePage}, access="admin", query=views.ListNodes)
async def list_nodes(call: Call, wanted: views.ListNodes) -> views.NodePage:
    """A page of the GPU nodes, with who is on each."""
    return await call.control.panel.nodes(wanted, rights_of(call))


@endpoint("GET admin/timeline", {200: views.Timeline}, access="admin", query=views.ReadTimeline)
async def read_timeline(call: Call, wanted: views.ReadTimeline) -> views.Timeline:
    """Leases, jobs, bookings and waiting requests with GPUs. `limit` keeps some of each."""
    return await call.control.panel.timeline(wanted, rights_of(call))


@endpoint("GET admin/queue", {200: list[views.QueueRow]}, access="admin", query=views.ListAllQueue)
async def list_all_queue(call: Call, wanted: views.ListAllQueue) -> list[views.QueueRow]:
    """Everyone's waiting requests and bookings, in order."""
    return await call.control.panel.queue(wanted, rights_of(call))


@endpoint("GET admin/audit", {200: list[views.AuditEntry]}, access="admin", query=views.ReadAudit)
async def read_audit(call: Call, wanted: views.ReadAudit) -> list[views.AuditEntry]:
    """What admins have done, newest first."""
    return await call.control.audit.latest(wanted, rights_of(call).see)
