"""Where the caller is told of things. A pod's token cannot change that, so that nobody else is told for good."""

from devpod_spawner.core.api.requests.notify import AddNotifyTarget, ChangeNotifyTarget
from devpod_spawner.core.api.results.notify import NotifyService, NotifyTarget, NotifyTest
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.users.addresses import services_on_offer
from devpod_spawner.hub.api.base import Call, endpoint


@endpoint("GET notify/services", {200: list[NotifyService]})
async def list_notify_services(call: Call) -> list[NotifyService]:
    """The kinds of address that this hub may send notices to."""
    return services_on_offer(call.plugin.settings.notify)


@endpoint("GET notify/targets", {200: list[NotifyTarget]})
async def list_notify_targets(call: Call) -> list[NotifyTarget]:
    """Where you are told. A URL is never shown again."""
    return await call.control.sender.views(call.owner)


@endpoint("POST notify/targets", {201: NotifyTarget}, access="keys", body=AddNotifyTarget)
async def add_notify_target(call: Call, request: AddNotifyTarget) -> NotifyTarget:
    """Add an e-mail address or a webhook."""
    return await _view(call, await call.control.targets.add(call.owner, request))


@endpoint("PATCH notify/targets/{name}", {200: NotifyTarget}, access="keys", body=ChangeNotifyTarget)
async def change_notify_target(call: Call, request: ChangeNotifyTarget, name: str) -> NotifyTarget:
    """Change when it is told."""
    await call.control.targets.change(call.owner, name, request.when)
    return await _view(call, name)


@endpoint("DELETE notify/targets/{name}", {204: None}, access="keys")
async def remove_notify_target(call: Call, name: str) -> None:
    """Remove it, with the notices that wait for it."""
    await call.control.targets.remove(call.owner, name)


@endpoint("POST notify/targets/{name}/test", {200: NotifyTest})
async def test_notify_target(call: Call, name: str) -> NotifyTest:
    """Send it a test notice, and wait for its server's answer."""
    return await call.control.sender.test(call.owner, name)


async def _view(call: Call, name: str) -> NotifyTarget:
    for target in await call.control.sender.views(call.owner):
        if target.name == name:
            return target
    raise Refusal("no_such_target", f"{name} has just been removed.")
