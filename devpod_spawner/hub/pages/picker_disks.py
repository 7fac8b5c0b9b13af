"""The workspaces that the picker offers."""

from typing import Any, NamedTuple

from devpod_spawner.core.storage.choice import SCRATCH
from devpod_spawner.core.storage.claims import WORKSPACE
from devpod_spawner.core.storage.disks import other_workspaces, size_of
from devpod_spawner.core.units import describe_amount
from devpod_spawner.core.users.people import Person
from devpod_spawner.hub.config.homes import home_claim_names


class Choice(NamedTuple):
    value: str
    label: str
    is_chosen: bool = False


async def workspaces_for(spawner: Any, person: Person, last: dict[str, Any]) -> list[Choice]:
    """The pod's last named disk is preselected, where the user sees it. Scratch never is."""
    plugin = spawner.plugin
    if WORKSPACE not in plugin.settings.disks:
        return []
    await plugin.services.cluster.current()
    claims = plugin.services.cluster.claims_for(person.owner)
    named = [
        Choice(
            disk.title,
            f"{disk.title} ({describe_amount('storage', size_of(disk.existing))})",
            disk.title == last.get("disk"),
        )
        for disk in other_workspaces(plugin.settings, person, claims, home_claim_names(spawner.user))
        if disk.existing and not disk.copy_state
    ]
    return [
        Choice("", "Your usual one"),
        *named,
        Choice(SCRATCH, "Scratch, lost when it stops"),
    ]
