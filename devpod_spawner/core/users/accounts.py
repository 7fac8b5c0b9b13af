"""A user's uid and gids, and whether they get root."""

import copy
from typing import Literal

from pydantic import ValidationError

from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.settings.accounts import Account, AccountSettings
from devpod_spawner.core.settings.devpod import Settings
from devpod_spawner.core.settings.images import ImageSettings
from devpod_spawner.core.users.people import Person, is_open_to

Privilege = Literal["root", "sudo"]


def account_of(person: Person, settings: AccountSettings, from_hook: object = None) -> Account:
    """A user's ids. The hook's come before those in the settings, and all extra gids add up."""
    users = {name.lower(): account for name, account in settings.users.items()} | settings.users
    listed = users.get(f"owner:{person.owner}") or users.get(person.name) or Account()
    hooked = _checked(from_hook)
    of_groups = [gid for group in person.groups for gid in settings.group_gids.get(group, ())]
    account = Account(
        uid=hooked.uid or listed.uid,
        gid=hooked.gid or listed.gid,
        extra_gids=sorted({*hooked.extra_gids, *listed.extra_gids, *of_groups}),
    )
    if settings.required and not account.uid:
        raise Refusal(
            "no_account", f"This hub has no uid for {person.name}. Ask your administrator to give you one."
        )
    return account


def _checked(from_hook: object) -> Account:
    try:
        return Account() if from_hook is None else Account.model_validate(from_hook)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"])) or "its answer"
        raise Refusal(
            "bad_hub_settings",
            f"DevPod.account_hook must return None, or a dict of uid, gid and extra_gids ({where}: "
            f"{problem['msg']}). Tell your administrator.",
        ) from None


def under_account(base: Obj, account: Account) -> Obj:
    """KubeSpawner's pod with these ids, so that every pod that is made from it has them.

    fsGroup stays the same for all: with another, the kubelet would go through every file of a shared volume.
    """
    base = copy.deepcopy(base)
    spec = base["spec"]
    for key, value in (("runAsUser", account.uid), ("runAsGroup", account.gid)):
        if value:
            spec["containers"][0].setdefault("securityContext", {})[key] = value
    if account.extra_gids:
        pod = spec.setdefault("securityContext", {})
        pod["supplementalGroups"] = sorted({*pod.get("supplementalGroups", ()), *account.extra_gids})
    return base


def privilege_of(person: Person, settings: AccountSettings, image: ImageSettings | None) -> Privilege | None:
    if (image and image.root) or _includes(settings.root, person):
        return "root"
    return "sudo" if _includes(settings.sudo, person) else None


def can_be_root(person: Person, settings: Settings) -> bool:
    """Whether any pod of this user's can have root, so that their disks may hold files that only root can read."""
    images = (image for image in settings.images.values() if is_open_to(image.groups, person.groups))
    return any(privilege_of(person, settings.accounts, image) for image in (None, *images))


def needs_baseline(settings: Settings) -> list[str]:
    """The settings that Pod Security `restricted` does not allow."""
    granted = [f"accounts.{key}" for key in ("root", "sudo") if getattr(settings.accounts, key)]
    granted += [f"images.{name}.root" for name, image in settings.images.items() if image.root]
    return [f"DevPod.{name}" for name in granted]


def _includes(who: bool | list[str], person: Person) -> bool:
    return who if isinstance(who, bool) else not person.groups.isdisjoint(who)
