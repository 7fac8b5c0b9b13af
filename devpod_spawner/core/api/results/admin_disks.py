"""Results about everyone's disks."""

from dataclasses import dataclass
from typing import Annotated

from devpod_spawner.core.api.results.admin import LeftDisk


@dataclass(kw_only=True)
class UsersDisk(LeftDisk):
    """Someone's disk or snapshot."""

    owner_is_deleted: bool = True
    may_give: Annotated[bool, "Whether you may give it to another user. A snapshot cannot be given."] = False
    used_bytes: Annotated[int | None, "As last measured by a pod. Null: not yet measured."] = None


@dataclass(kw_only=True)
class GivenDisk:
    """A disk that has a new owner."""

    claim: str
    owner: str
    disk: Annotated[str, "Its name there."]
    set_aside_as: Annotated[str | None, "The new name of their own disk that had that name."]
