"""Bad hardware. Taking a node out, or putting it back, takes `admin:servers` over everyone."""

from devpod_spawner.core.api.requests.admin import Act
from devpod_spawner.core.api.results.operations import BadNode
from devpod_spawner.hub.api.admin.targets import actor_of_whole_hub
from devpod_spawner.hub.api.base import Call, endpoint


@endpoint("GET admin/bad-nodes", {200: list[BadNode]}, access="admin")
async def list_bad_nodes(call: Call) -> list[BadNode]:
    """The nodes that are out, or flagged for a lost GPU or for failing several people's work."""
    return call.control.bad_nodes.listed()


@endpoint("POST admin/nodes/{node}/out", {204: None}, access="admin", body=Act)
async def take_node_out(call: Call, request: Act, node: str) -> None:
    """Start and extend nothing on a node. What runs there goes on, and its users are told the reason."""
    actor, control = actor_of_whole_hub(call), call.control
    running = await control.bad_nodes.take_out(node, request.reason, actor)
    await control.audit.record(
        actor, "node_out", None, node, request.reason, f"pods and jobs on it: {running}"
    )
    await control.panel.forget()


@endpoint("POST admin/nodes/{node}/in", {204: None}, access="admin", body=Act)
async def put_node_back(call: Call, request: Act, node: str) -> None:
    """Put a node back, and clear its flag."""
    actor, control = actor_of_whole_hub(call), call.control
    await control.bad_nodes.put_back(node)
    await control.audit.record(actor, "node_in", None, node, request.reason)
    await control.panel.forget()
