"""Maintenance, and reservations for groups. Adding or removing one takes `admin:servers` over everyone."""

from jupyterhub import orm

from devpod_spawner.core.api.requests.windows import AddMaintenance, AddReservation, RemoveWindow
from devpod_spawner.core.api.results.windows import NewWindow, Window
from devpod_spawner.core.errors import Refusal, quoted, suggestion
from devpod_spawner.core.queue.windows import GroupReservation, Maintenance
from devpod_spawner.hub.api.admin.targets import actor_of_whole_hub
from devpod_spawner.hub.api.base import Call, endpoint


@endpoint("GET admin/maintenance", {200: list[Window]}, access="admin")
async def list_maintenance(call: Call) -> list[Window]:
    """The maintenance that is on or planned, the soonest first."""
    return call.control.windows.listed(Maintenance)


@endpoint("POST admin/maintenance", {200: NewWindow}, access="admin", body=AddMaintenance)
async def add_maintenance(call: Call, request: AddMaintenance) -> NewWindow:
    """Close nodes for a time. Work that would cross it waits, and what is still there is warned and then stopped."""
    return await call.control.windows.add(request, actor_of_whole_hub(call))


@endpoint("DELETE admin/maintenance/{window_id}", {204: None}, access="admin", query=RemoveWindow)
async def remove_maintenance(call: Call, query: RemoveWindow, window_id: str) -> None:
    """Call off a maintenance, or end it early."""
    await call.control.windows.remove(Maintenance, window_id, actor_of_whole_hub(call), query.reason)


@endpoint("GET admin/reservations", {200: list[Window]}, access="admin")
async def list_reservations(call: Call) -> list[Window]:
    """The groups' reservations that are on or planned, the soonest first."""
    return call.control.windows.listed(GroupReservation)


@endpoint("POST admin/reservations", {200: NewWindow}, access="admin", body=AddReservation)
async def add_reservation(call: Call, request: AddReservation) -> NewWindow:
    """Keep GPUs for a group's members. Others may borrow them with preemptible jobs. It stops nothing."""
    actor, groups = actor_of_whole_hub(call), [name for (name,) in call.db.query(orm.Group.name)]
    if request.group not in groups:
        raise Refusal(
            "no_such_group",
            f"The hub has no group {quoted(request.group)}.{suggestion(request.group, groups)} A GitHub team "
            "shows once a member has signed in. Before that, add the group on the hub's Admin page.",
            "group",
        )
    return await call.control.windows.add(request, actor)


@endpoint("DELETE admin/reservations/{window_id}", {204: None}, access="admin", query=RemoveWindow)
async def remove_reservation(call: Call, query: RemoveWindow, window_id: str) -> None:
    """Give a reservation's GPUs back to everyone. What runs on them goes on."""
    await call.control.windows.remove(GroupReservation, window_id, actor_of_whole_hub(call), query.reason)
