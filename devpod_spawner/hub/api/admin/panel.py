"""What the admin panel reads, and the board that shows some of it to all where `queue.public` is set.

In the panel, beyond `admin-ui`, a user's rows take `read:servers` over that user.
"""

from devpod_spawner.control.admin.panel import PUBLIC, Panel
from devpod_spawner.core.api.requests.admin import ListAllQueue, ListNodes, ListWork, ReadAudit, ReadTimeline
from devpod_spawner.core.api.results import admin as admin_results
from devpod_spawner.core.errors import Refusal
from devpod_spawner.hub.api.admin.targets import rights_of
from devpod_spawner.hub.api.base import Call, endpoint


@endpoint("GET admin/summary", {200: admin_results.Summary}, access="admin")
async def read_summary(call: Call) -> admin_results.Summary:
    """The cluster's GPUs by type, who has held them idle, and what you may do."""
    return await call.control.panel.summary(rights_of(call))


@endpoint("GET admin/work", {200: admin_results.WorkPage}, access="admin", query=ListWork)
async def list_work(call: Call, wanted: ListWork) -> admin_results.WorkPage:
    """A page of the pods and jobs that are on nodes."""
    return await call.control.panel.work(wanted, rights_of(call))


@endpoint("GET admin/nodes", {200: admin_results.NodePage}, access="admin", query=ListNodes)
async def list_nodes(call: Call, wanted: ListNodes) -> admin_results.NodePage:
    """A page of the GPU nodes, with who is on each."""
    return await call.control.panel.nodes(wanted, rights_of(call))


@endpoint("GET admin/timeline", {200: admin_results.Timeline}, access="admin", query=ReadTimeline)
async def read_timeline(call: Call, wanted: ReadTimeline) -> admin_results.Timeline:
    """Leases, jobs, bookings and waiting requests with GPUs. `limit` keeps some of each."""
    return await call.control.panel.timeline(wanted, rights_of(call))


@endpoint("GET admin/queue", {200: list[admin_results.QueueRow]}, access="admin", query=ListAllQueue)
async def list_all_queue(call: Call, wanted: ListAllQueue) -> list[admin_results.QueueRow]:
    """Everyone's waiting requests and bookings, in order."""
    return await call.control.panel.queue(wanted, rights_of(call))


@endpoint("GET admin/audit", {200: list[admin_results.AuditEntry]}, access="admin", query=ReadAudit)
async def read_audit(call: Call, wanted: ReadAudit) -> list[admin_results.AuditEntry]:
    """What admins have done, newest first."""
    return await call.control.audit.latest(wanted, rights_of(call).see)


def _panel(call: Call) -> Panel:
    if not call.plugin.settings.queue.public:
        raise Refusal("not_found", "This hub does not show who has what. Its operator can set queue.public.")
    return call.control.panel


@endpoint("GET board/summary", {200: admin_results.Summary})
async def read_board_summary(call: Call) -> admin_results.Summary:
    """The cluster's GPUs by type."""
    return await _panel(call).summary(PUBLIC)


@endpoint("GET board/work", {200: admin_results.WorkPage}, query=ListWork)
async def list_board_work(call: Call, wanted: ListWork) -> admin_results.WorkPage:
    """A page of everyone's pods and jobs, without their activity."""
    return await _panel(call).work(wanted, PUBLIC)


@endpoint("GET board/nodes", {200: admin_results.NodePage}, query=ListNodes)
async def list_board_nodes(call: Call, wanted: ListNodes) -> admin_results.NodePage:
    """A page of the GPU nodes, with who is on each."""
    return await _panel(call).nodes(wanted, PUBLIC)


@endpoint("GET board/timeline", {200: admin_results.Timeline}, query=ReadTimeline)
async def read_board_timeline(call: Call, wanted: ReadTimeline) -> admin_results.Timeline:
    """Leases, jobs, bookings and waiting requests with GPUs."""
    return await _panel(call).timeline(wanted, PUBLIC)


@endpoint("GET board/queue", {200: list[admin_results.QueueRow]}, query=ListAllQueue)
async def list_board_queue(call: Call, wanted: ListAllQueue) -> list[admin_results.QueueRow]:
    """Everyone's waiting requests and bookings, without jobs' names or the cause of each wait."""
    return await _panel(call).queue(wanted, PUBLIC)
