"""An admin's requests about everyone's disks."""

from pydantic import Field

from devpod_spawner.core.api.requests import Query, Short
from devpod_spawner.core.api.requests.admin import Act


class ListDisks(Query):
    """The filters of the list of users' disks."""

    everyone: bool = Field(False, description="Also those of users who are not deleted.")
    search: Short | None = Field(None, description="Part of the user's or the claim's name.")
    offset: int = Field(0, ge=0)
    limit: int | None = Field(None, ge=1, description="Default: all.")


class GiveDisk(Act):
    """Give a disk to another user."""

    user: Short = Field(description="Who gets it.")
    name: Short | None = Field(
        None,
        description="Its name there. One that is not a standard disk's makes it a named workspace. "
        "Default: the name that it has.",
    )
    set_aside: bool = Field(
        False, description="If they have a disk of that name, keep theirs as the named disk `NAME-old`."
    )
