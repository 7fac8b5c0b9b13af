"""Keeping an unlisted image from choosing its user's groups.

A container runtime adds every group that the image's /etc/group names for the uid, and a file server takes its
word. Only `supplementalGroupsPolicy: Strict` stops that, and a node that lacks it rejects a pod that asks.
"""

from collections.abc import Iterable

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Node
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.users.accounts import can_be_root
from devpod_spawner.core.users.people import Person


def has_own_ids(settings: Settings) -> bool:
    accounts = settings.accounts
    return bool(accounts.users or accounts.group_gids or accounts.set_elsewhere or settings.account_hook)


def lax_nodes(nodes: Iterable[Node]) -> list[str]:
    """The nodes that lack the Strict policy. One that has never reported runs nothing, and is left out."""
    return [node.name for node in nodes if node.allocatable and not node.has_strict_groups]


def needs_strict_groups(settings: Settings) -> bool:
    return settings.image_policy.allow != "list" and has_own_ids(settings)


def uses_strict_groups(settings: Settings, nodes: Iterable[Node]) -> bool:
    return needs_strict_groups(settings) and not lax_nodes(nodes)


def accepts_images_groups(settings: Settings) -> bool:
    return settings.accounts.accept_groups_from_images or settings.users_trust_one_another


def check_unlisted_image(settings: Settings, person: Person, nodes: Iterable[Node]) -> None:
    """Refuse an unlisted image where it could choose its groups, unless its user can take any ids anyway."""
    is_waived = accepts_images_groups(settings) or can_be_root(person, settings)
    if needs_strict_groups(settings) and not is_waived and lax_nodes(nodes):
        raise Refusal(
            "image_not_allowed",
            "This cluster's nodes cannot keep an image of your own from joining other users' groups on the file "
            "server. Choose an image from the list, or ask your administrator, whom `devpodctl doctor` tells more.",
            "image",
        )
