"""The few lines that greet an interactive login."""

import json
import os
import shutil
from collections.abc import Mapping
from datetime import datetime, timezone

from devpod_spawner.agent.common.disks import Disk, mounted_disks
from devpod_spawner.agent.init.lease import read_end
from devpod_spawner.agent.init.stop_notice import is_scratch
from devpod_spawner.agent.probe.disk_use import has_own_figures, is_whole_file_system, published_figures
from devpod_spawner.core.durations import format_duration


def print_banner() -> None:
    print(banner(os.environ, read_end(), datetime.now(timezone.utc)), end="\n\n")


def banner(environment: Mapping[str, str], expires_at: datetime | None, now: datetime) -> str:
    rows = [("GPUs", _gpus(environment)), ("Time left", _time_left(expires_at, now))]
    if "DEVPOD_PEERS" in environment and "DEVPOD_JOB_ID" not in environment:
        rows.insert(0, ("Nodes", _nodes(environment["NNODES"], environment["NODE_RANK"])))
    if workspace := environment.get("DEVPOD_WORKSPACE"):
        rows.append(
            (
                "Workspace",
                "scratch: lost when the pod stops" if is_scratch(environment) else f"the disk {workspace}",
            )
        )
    rows += [(disk.path, _space(disk)) for disk in mounted_disks(environment)]
    if limit := environment.get("DEVPOD_TEMPORARY_BYTES"):
        rows.append(("/tmp", f"lost at a stop; over {_size(int(limit))} outside the disks ends the pod"))
    shared = json.loads(environment.get("DEVPOD_SHARED_VOLUMES", "[]"))
    rows += [(volume["path"], _sharing(volume["path"], volume["writable"])) for volume in shared]
    width = max(len(label) for label, _ in rows)
    title = f"Dev pod {environment.get('DEVPOD_POD', 'default')}"
    if purpose := environment.get("DEVPOD_INTERACTIVE"):
        title = f"GPU {purpose} {environment['DEVPOD_JOB_ID']}"
    return "\n".join([title, *(f"  {label:<{width}}  {value}" for label, value in rows)])


def _nodes(count: str, rank: str) -> str:
    other = 1 if rank == "0" else 0
    return f"{count}, and this is rank-{rank}. To reach another: ssh rank-{other}"


def _gpus(environment: Mapping[str, str]) -> str:
    count = environment.get("DEVPOD_GPUS") or "0"
    title = environment.get("DEVPOD_GPU_TITLE") or environment.get("DEVPOD_GPU_TYPE")
    return "none" if count == "0" else f"{count} x {title}"


def _time_left(expires_at: datetime | None, now: datetime) -> str:
    if expires_at is None:
        return "no limit"
    left = format_duration(expires_at - now, rough=True)
    return f"{left}, until {expires_at.astimezone(timezone.utc):%a %H:%M} UTC"


def _space(disk: Disk) -> str:
    if disk.read_only:
        return "read-only"
    try:
        usage = shutil.disk_usage(disk.path)
    except OSError as error:
        return f"unavailable: {error.strerror}"
    if disk.size and not (has_own_figures(disk, usage.total) or is_whole_file_system(disk.path)):
        return "FULL: delete files to go on" if usage.free == 0 else _counted(disk)
    if usage.free == 0:
        return f"FULL ({_size(usage.total)}): delete files to go on"
    return f"{_size(usage.free)} free of {_size(usage.total)}"


def _counted(disk: Disk) -> str:
    """The use of a folder on a server. Its size is left out, since it may have grown after the pod started."""
    count = next((each["counted"] for each in published_figures() if each["path"] == disk.path), None)
    return "use not counted yet" if count is None else f"{_size(count)} used"


def _sharing(path: str, writable: str | None) -> str:
    if writable is None:
        return "read-only"
    return "shared with your group" if writable == path else f"all can read it; you write to {writable}"


def _size(count: int) -> str:
    for unit, size in (("TiB", 2**40), ("GiB", 2**30)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count / 2**20:.0f} MiB"
