"""GitHub's teams as hub groups, on a hub that has groups of its own as well."""

from collections.abc import Collection, Mapping
from typing import Any


def with_teams(
    user: Any, teams: Collection[str], organisations: Collection[str], load_groups: Mapping[str, Any]
) -> list[str]:
    """A user's groups once their teams are these. Only a group named `org:team` is GitHub's to take away."""

    def is_kept(group: str) -> bool:
        organisation, colon, _ = group.partition(":")
        listed = load_groups.get(group, ())
        members = listed.get("users", ()) if isinstance(listed, Mapping) else listed
        return not (colon and organisation in organisations) or user.name in map(str.lower, members)

    return sorted({*teams, *(group.name for group in user.groups if is_kept(group.name))})
