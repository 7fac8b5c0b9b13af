"""Announcements. Making or withdrawing one takes `admin:servers` over everyone."""

from devpod_spawner.core.api.requests.operations import Announce
from devpod_spawner.core.api.results.operations import Announcement
from devpod_spawner.hub.api.admin.targets import actor_of_whole_hub
from devpod_spawner.hub.api.base import Call, endpoint


@endpoint("GET announcements", {200: list[Announcement]})
async def list_announcements(call: Call) -> list[Announcement]:
    """What the admins have announced, oldest first. The header X-Devpod-Announcements of any answer has their ids."""
    return call.control.announcements.current()


@endpoint("GET admin/announcements", {200: list[Announcement]}, access="admin")
async def list_all_announcements(call: Call) -> list[Announcement]:
    """The same, for an admin or a service."""
    return call.control.announcements.current()


@endpoint("POST admin/announcements", {201: Announcement}, access="admin", body=Announce)
async def announce(call: Call, request: Announce) -> Announcement:
    """Show a message on the hub's pages, in devpodctl, in JupyterLab and at SSH logins. At most 5 show at once."""
    actor = actor_of_whole_hub(call)
    new = await call.control.announcements.add(request)
    until = f"until {new.until.isoformat(' ', 'minutes')}"
    await call.control.audit.record(actor, "announce", None, new.id, new.message, until)
    return new


@endpoint("DELETE admin/announcements/{announcement_id}", {204: None}, access="admin")
async def withdraw_announcement(call: Call, announcement_id: str) -> None:
    """Take an announcement down before its end."""
    actor = actor_of_whole_hub(call)
    gone = await call.control.announcements.withdraw(announcement_id)
    await call.control.audit.record(actor, "withdraw", None, gone.id, gone.message)
