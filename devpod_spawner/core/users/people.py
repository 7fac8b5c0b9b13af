"""Who a request is for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Person:
    """A user, with what decisions need to know of them."""

    owner: str
    """The id that disks, keys and jobs belong to. Unlike a name, it never changes hands."""
    name: str
    groups: frozenset[str] = frozenset()
    template_fields: Mapping[str, str] = field(default_factory=dict, compare=False)
    """What KubeSpawner puts for `{username}` and its like, where a disk's `sub_path` needs them."""


def is_open_to(allowed_groups: Collection[str], groups: Collection[str]) -> bool:
    return not allowed_groups or any(group in groups for group in allowed_groups)
