"""The settings that say whose ids a pod runs under, and who may be root in it."""

from typing import Annotated

from pydantic import Field

from devpod_spawner.core.settings.types import Section

# Kubernetes takes no larger id. Root has settings of its own.
Id = Annotated[int, Field(ge=1, le=2**31 - 1, strict=True)]


class Account(Section):
    """The ids that one user's pods run under."""

    uid: Id | None = Field(None, description="Default: `KubeSpawner.uid`, or 1000.")
    gid: Id | None = Field(None, description="The primary group. Default: `KubeSpawner.gid`, or 100.")
    extra_gids: list[Id] = Field([], description="Added to `KubeSpawner.supplemental_gids`.")


class AccountSettings(Section):
    """`DevPod.accounts`: users' ids, and who gets root or sudo."""

    users: dict[str, Account] = Field(
        {}, description="By hub name, or by `owner:` and the lasting id, which a rename does not change."
    )
    group_gids: dict[str, list[Id]] = Field({}, description="Extra gids for the members of each hub group.")
    required: bool = Field(
        False, description="Refuse a user to whom neither `users` nor the hook gives a uid."
    )
    set_elsewhere: bool = Field(
        False,
        description="Users have ids of their own from your hooks. It is on where `KubeSpawner.uid`, `gid` or "
        "`supplemental_gids` is a function.",
    )
    accept_groups_from_images: bool = Field(
        False,
        description="Run unlisted images even where they [can choose their groups](images.md#own-images-and-groups).",
    )
    root: bool | list[str] = Field(
        False,
        description="Whose pods and jobs run as root: everyone, or hub groups. Needs Pod Security `baseline`.",
    )
    sudo: bool | list[str] = Field(False, description="Who may use `sudo` in them, in the same way.")
