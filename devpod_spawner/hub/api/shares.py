"""Showing a port or JupyterLab to another user."""

from devpod_spawner.core import names
from devpod_spawner.core.api.requests.shares import SharePod
from devpod_spawner.core.api.results import shares as share_results
from devpod_spawner.core.errors import Refusal, StillStarting
from devpod_spawner.core.pods.shares import Share
from devpod_spawner.hub.api.base import Call, endpoint
from devpod_spawner.hub.auth.scopes import KEYS
from devpod_spawner.hub.shares.addresses import link_to


@endpoint("GET shares", {200: list[share_results.Share]})
async def list_shares(call: Call) -> list[share_results.Share]:
    """The shares that you have given and received."""
    found = await call.plugin.sharing.find(lambda share: call.owner in (share.owner, share.guest))
    views = [_view(call, share) for _, share in found]
    return sorted(views, key=lambda each: (each.received, each.owner, each.pod, each.port or 0, each.user))


@endpoint("POST pods/{name}/shares", {201: share_results.Share}, body=SharePod)
async def share_pod(call: Call, request: SharePod, name: str) -> share_results.Share:
    """Let another user into a port, or JupyterLab. It takes the scope for keys, which a pod's own token lacks."""
    server = call.servers.server_named(name)
    # Otherwise a guest, or any code in the pod, could give itself more time or let others in.
    if not call.has_scope(f"{KEYS}!user={call.current_user.name}"):
        message = (
            f"A pod's own token cannot let anyone in, nor can another without the scope {KEYS}. "
            "Use Share on the dashboard, or devpodctl on your own machine."
        )
        raise Refusal("forbidden", message)
    await call.control.cluster.current()
    pod, spawner = call.servers.running_pod(server), call.servers.active(server)
    if not spawner.ready:
        raise StillStarting(f"The pod {name} is still starting. Try again in a moment.")
    return _view(call, await call.plugin.sharing.give(spawner, pod, request))


@endpoint("DELETE shares/{share_id}", {204: None})
async def end_share(call: Call, share_id: str) -> None:
    """End a share that you have given or received. The guest's open connections are closed."""
    sharing = call.plugin.sharing
    found = await sharing.find(
        lambda share: share.id == share_id and call.owner in (share.owner, share.guest)
    )
    if not found:
        raise Refusal("no_such_share", "You have no such share. It may have ended already.")
    await sharing.end(*found[0])


def _view(call: Call, share: Share) -> share_results.Share:
    return share_results.Share(
        id=share.id,
        owner=share.owner_name,
        pod=names.pod_of_server(share.server),
        user=share.guest_name,
        port=share.port,
        received=share.guest == call.owner,
        url=link_to(call.plugin.app, share),
        expires_at=share.expires_at,
    )
