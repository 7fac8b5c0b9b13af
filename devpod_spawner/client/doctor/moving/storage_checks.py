"""What the move means for users' homes and the other mounts."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from ...models.doctor import Finding
from ..findings import Check
from .move import GUIDE, Move
from .values import Values, at, entries

_HOMES, _MOUNTS = Check("homes"), Check("mounts")
_DISKS = ("workspace", "data", "cache", "outputs")
_RESERVED = ("/etc/devpod", "/opt/devpod")
_WORKSPACE = "hub.config.DevPod.volumes.workspace"


def check(move: Move) -> Iterator[Finding]:
    yield from _homes(move)
    yield from _mounts(move)
    if not any(move.ours(f"volumes.{name}") is not None for name in _DISKS[1:]):
        yield _MOUNTS.warning(
            "new_disks",
            "Each user also gets ReadWriteMany claims for /data, /cache and /outputs, of the default class.",
            "Use your cluster's overlay, or set or turn off each in hub.config.DevPod.volumes.",
        )


def _names_a_user(template: object) -> bool:
    return bool(re.search(r"\{\w*(user|owner)\w*\}", str(template)))


def _path_of(mount: Values) -> str:
    return str(mount.get("mountPath") or mount.get("mount_path") or "").rstrip("/")


def _workspace_path(move: Move, usual: str = "/workspace") -> str:
    return str(move.ours("volumes.workspace.mount_path", usual)).rstrip("/")


def _has_no_workspace(move: Move) -> bool:
    return move.ours("volumes.workspace") is False or move.ours("volumes.workspace.enabled") is False


def _extra_mounts(move: Move) -> list[Values]:
    return entries(move.spawner("volume_mounts", "storage.extraVolumeMounts"))


def _homes(move: Move) -> Iterator[Finding]:
    storage = at(move.new, "singleuser.storage", {})
    kind, was = at(storage, "type", "dynamic"), at(move.old, "singleuser.storage.type", "dynamic")
    path = at(storage, "homeMountPath", "/home/jovyan").rstrip("/")
    if kind == "static":
        claim, folder = at(storage, "static.pvcName", ""), at(storage, "static.subPath", "{username}")
    else:
        claim = move.spawner("pvc_name_template", "storage.dynamic.pvcNameTemplate") or "claim-{user_server}"
        folder = at(storage, "dynamic.subPath", "")
    if given := move.ours("volumes.workspace.claim"):
        own = move.ours("volumes.workspace.sub_path", "")
        if kind == "static" and (given, own) != (claim, folder):
            message = f"Homes are {folder} on {claim}, but the workspace is set to {own} on {given}."
            yield _HOMES.fault("other_folders", message, f"Remove claim and sub_path from {_WORKSPACE}.")
        else:
            yield _HOMES.ok(f"Each user's workspace is the folder {own} of the claim {given}.")
        yield from _moved_path(move, path, "/workspace")
    elif kind != was:
        message = "singleuser.storage.type changes, so users may not find their homes."
        yield _HOMES.fault("storage_type_changes", message, "Remove it from the files after base.yaml.")
    elif kind not in ("static", "dynamic") or move.spawner("volume_mounts"):
        yield from _own_home(move, path)
    elif not (_names_a_user(claim) or _names_a_user(folder)):
        status = _HOMES.warning if kind == "static" else _HOMES.fault
        message = f"All users share one home on {claim}, which cannot be a workspace. Each gets a new one."
        yield status("one_home", message, "Set singleuser.storage.type to static, which keeps it mounted.")
    elif _has_no_workspace(move) and kind == "dynamic":
        yield _HOMES.fault(
            "no_workspace", "No home is mounted with the workspace off.", f"Turn {_WORKSPACE} on."
        )
    elif _names_a_user(claim):
        inside = f", from its folder {folder}" * bool(folder)
        yield _HOMES.ok(f"Each user's claim {claim} becomes their workspace{inside}.")
        yield from _moved_path(move, path, "/workspace")
        if kind == "dynamic":
            yield from _claims_for_newcomers(move, storage)
    else:
        yield _HOMES.ok(f"Each user's folder {folder} of the claim {claim} becomes their workspace.")
        yield from _moved_path(move, path, path)
        if re.search(r"(?<!username}--)\{\w*servername}", folder):
            yield _HOMES.warning(
                "server_folders",
                "Named servers get their user's folder, since a server's name could lead to another user's.",
                "Move their files there, or rename their folders and the subPath to {user_server}.",
            )


def _moved_path(move: Move, old: str, usual: str) -> Iterator[Finding]:
    if (new := _workspace_path(move, usual)) != old:
        yield _HOMES.warning(
            "home_moves",
            f"Homes move from {old} to {new}, which breaks environments and mounts that name the old path.",
            f"Set {_WORKSPACE}.mount_path to {old}.",
        )


def _claims_for_newcomers(move: Move, storage: Values) -> Iterator[Finding]:
    if "ReadWriteMany" not in at(storage, "dynamic.storageAccessModes", []):
        yield _HOMES.warning(
            "homes_on_one_node",
            "Those claims are ReadWriteOnce, so a user's pods and jobs share one node at a time.",
            "Tell users that a job on several nodes needs --scratch.",
        )
    restated = {"capacity": "size", "dynamic.storageClass": "storage_class"}
    for theirs, ours in restated.items():
        if at(storage, theirs) and not move.ours(f"volumes.workspace.{ours}"):
            message = f"singleuser.storage.{theirs} does not apply to new users' workspaces."
            yield _HOMES.warning("not_for_newcomers", message, f"Set {_WORKSPACE}.{ours}.")


def _own_home(move: Move, usual: str) -> Iterator[Finding]:
    """Check a hub whose operator mounts homes without the chart's help, or has none."""
    volumes = {str(v.get("name")): v for v in entries(move.spawner("volumes", "storage.extraVolumes"))}
    workspace = _workspace_path(move)
    mount = next((each for each in _extra_mounts(move) if _path_of(each) in (usual, workspace)), None)
    if mount is None:
        message = "These values give users no lasting home. Each gets a new claim as their workspace."
        yield _HOMES.warning("no_homes", message, f"To go without, set {_WORKSPACE} to false.")
        return
    path, claim = _path_of(mount), at(volumes.get(str(mount.get("name"))), "persistentVolumeClaim.claimName")
    can_adopt = claim and (
        claim == "{pvc_name}" or _names_a_user(claim) or _names_a_user(mount.get("subPath"))
    )
    if path == workspace and (can_adopt or _has_no_workspace(move)):
        yield _HOMES.ok(f"Your mount at {path} stays each user's home.")
    else:
        off = "" if can_adopt else ", and its enabled to false"
        yield _HOMES.fault(
            "home_not_taken",
            f"Your mount at {path} would not be users' home any more.",
            f"Set {_WORKSPACE}.mount_path to {path}{off}. See {GUIDE}#homes.",
        )


def _mounts(move: Move) -> Iterator[Finding]:
    disks = {}
    for name, given in (dict.fromkeys(_DISKS[1:]) | move.ours("volumes", {})).items():
        if name != "workspace" and given is not False and at(given, "enabled") is not False:
            disks[at(given, "mount_path", f"/{name}").rstrip("/")] = name
    own_home = at(move.new, "singleuser.storage.type") == "none" or move.spawner("volume_mounts")
    is_static = at(move.new, "singleuser.storage.type") == "static" and not move.ours(
        "volumes.workspace.claim"
    )
    if not (own_home or is_static or _has_no_workspace(move)):
        disks[_workspace_path(move)] = "workspace"
    files = entries(at(move.new, "singleuser.extraFiles"))
    of_profiles = [mount for each in move.overrides for mount in entries(each.get("volume_mounts"))]
    for path in dict.fromkeys(map(_path_of, [*_extra_mounts(move), *files, *of_profiles])):
        if path in disks:
            message = f"You mount something at {path}, where the disk {disks[path]} goes."
            fix = f"Move one, or set hub.config.DevPod.volumes.{disks[path]} to false."
            yield _MOUNTS.fault("path_taken", message, fix)
        elif any(PurePosixPath(path).is_relative_to(ours) for ours in _RESERVED):
            yield _MOUNTS.fault(
                "path_taken", f"You mount something at {path}, which is reserved.", "Move it."
            )
        elif move.ours("shared.enabled") and PurePosixPath(path).is_relative_to("/shared"):
            message = f"Your mount at {path} stays, so users get no /shared of ours."
            yield _MOUNTS.warning("path_taken", message, "Move one, or see docs/shared-storage.md.")
