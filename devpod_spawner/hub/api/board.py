"""Who has what, for every user of a hub that sets `queue.public`."""

from devpod_spawner.control.admin.panel import PUBLIC, Panel
from devpod_spawner.core.api.requests.admin import ListAllQueue, ListNodes, ListWork, ReadTimeline
from devpod_spawner.core.api.results import admin as admin_results
from devpod_spawner.core.errors import Refusal
from devpod_spawner.hub.api.base import Call, endpoint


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
