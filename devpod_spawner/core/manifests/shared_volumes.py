"""Mounts of the volumes that users have in common. The mounts alone keep users apart, whatever their ids."""

import json
from pathlib import PurePosixPath

from devpod_spawner.core.manifests.parts import agent_container, claim_volume, set_env
from devpod_spawner.core.manifests.workload import Workload
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.storage.shared_volumes import OWNERS_FOLDER, link_name, writable_path

PREPARER = "devpod-shared"


def add_shared_volumes(spec: Obj, workload: Workload) -> None:
    main, person, plan = spec["containers"][0], workload.person, workload.shared
    roots, folders = {}, []
    for volume in plan.volumes:
        name = claim_volume(
            spec, volume.claim, f"devpod-{'all' if volume.is_for_everyone else 'group'}-{volume.name}"
        )
        sub_path = volume.settings.sub_path
        is_read_only = volume.read_only or volume.is_for_everyone
        main["volumeMounts"].append(
            {"name": name, "mountPath": volume.path}
            | ({"subPath": sub_path} if sub_path else {})
            | ({"readOnly": True} if is_read_only else {})
        )
        folder: Obj = {"root": f"/mnt/{name}", "folder": sub_path, "shown_as": volume.path}
        if volume.is_for_everyone:
            # Its parents are read-only in every user's container, so nobody can swap it for a link.
            own = f"{OWNERS_FOLDER}/{person.owner}"
            main["volumeMounts"].append(
                {
                    "name": name,
                    "mountPath": f"{volume.path}/{own}",
                    "subPath": str(PurePosixPath(sub_path, own)),
                }
            )
            as_of = int(plan.as_of.timestamp()) if plan.as_of else 0
            folder |= {"own": own, "name": link_name(person), "as_of": as_of}
        if volume.is_for_everyone or sub_path:
            roots[name] = folder["root"]
            folders.append(folder)
    if plan.volumes:
        listed = [{"path": each.path, "writable": writable_path(each, person)} for each in plan.volumes]
        set_env(main, {"DEVPOD_SHARED_VOLUMES": json.dumps(listed)})
    if folders:
        # It writes to whole volumes, so it gets nothing that the user has a say in: no variable, no folder.
        preparer = agent_container(PREPARER, main, workload.settings)
        preparer["command"] = ["devpod-agent", "shared"]
        preparer["volumeMounts"] = [{"name": name, "mountPath": root} for name, root in roots.items()]
        set_env(preparer, {"DEVPOD_SHARED_FOLDERS": json.dumps(folders)})
        spec["initContainers"].append(preparer)
