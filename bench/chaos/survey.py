"""Asking the hub, the cluster and the disks how things stand."""

import hashlib
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import httpx

from bench.chaos.lab import GPUS_OF_A_NODE, Lab
from bench.chaos.records import Account, Survey
from bench.chaos.users import User
from devpod_spawner.core.objects import Obj, name_of

_KINDS = ("persistentvolumeclaims", "volumesnapshots", "jobs", "services", "networkpolicies", "secrets")


def survey(lab: Lab, users: Sequence[User], admin: httpx.Client) -> Survey:
    objects = {kind: lab.witness.objects(kind) for kind in _KINDS}
    objects["networkpolicies"] = [each for each in objects["networkpolicies"] if not _is_the_charts(each)]
    volumes = lab.sandbox.embedded.process / "root" / lab.sandbox.embedded.layout.volumes.relative_to("/")
    folders = {
        name_of(claim): volumes / claim["spec"]["volumeName"] / "chaos"
        for claim in objects["persistentvolumeclaims"]
        if "volumeName" in claim["spec"]
    }
    accounts = {user.name: _account(user, folders) for user in users}
    for job in (job for account in accounts.values() for job in account.jobs if job["preemptible"]):
        # Its own attempts leave out the launches that gave way while they started.
        launches = _read(admin, f"admin/jobs/{job['id']}")["attempts"]
        job["preemptions"] = sum(each["reason"] == "preempted" for each in launches)
    since = (datetime.now(UTC) - timedelta(days=1)).isoformat()
    asked = time.time()
    history = _read(admin, "admin/history", limit=10_000)
    usage = _read(admin, "admin/usage", since=since)
    answered = time.time()
    [gpus] = (each for each in _read(admin, "gpus") if each["name"] == "toy")
    return Survey(
        accounts=accounts,
        pods=lab.witness.pods(),
        confirmed_pods=lab.relay.confirmed_pods.copy(),
        objects=objects,
        gpus_of_node=dict.fromkeys(lab.sandbox.nodes, GPUS_OF_A_NODE),
        free_gpus=gpus["free"],
        history=history,
        gpu_hours=usage["gpu_hours"],
        hours_read=(asked, answered),
        refused_services=lab.relay.refused_services.copy(),
    )


def _is_the_charts(obj: Obj) -> bool:
    return name_of(obj).startswith("devpod-spawner-")


def _account(user: User, folders: dict[str, Path]) -> Account:
    pod = user.pod()
    account = Account(
        pods={pod["name"]: pod} if "name" in pod else {},
        jobs=user.jobs(),
        disks={each["name"]: each for each in _read(user.api, "disks")},
        snapshots={each["name"]: each for each in _read(user.api, "disk-snapshots")},
    )
    if pod["state"] == "running" and not _answers(user, user.url_of(pod)):
        account.silent_pods.add(pod["name"])
    if pod["state"] == "running" and user.ssh and not user.ssh.echoes(pod["ssh_host"]):
        account.without_ssh.add(pod["name"])
    for name, disk in account.disks.items():
        if folder := folders.get(disk["claim"]):
            account.checksums[name] = _checksums(folder)
            if name == "workspace" and (folder / "runs").exists():
                begun = map(str.split, (folder / "runs").read_text().splitlines())
                account.job_runs = Counter((job, int(rank)) for job, rank in begun)
    return account


def _answers(user: User, url: httpx.URL) -> bool:
    with suppress(httpx.HTTPError):
        return user.api.get(url, timeout=5).status_code == 204
    return False


def _checksums(folder: Path) -> dict[str, str]:
    found = {}
    for file in folder.glob("*"):
        with suppress(FileNotFoundError):  # a job has just renamed it
            found[file.name] = hashlib.sha256(file.read_bytes()).hexdigest()
    return found


def _read(api: httpx.Client, path: str, **query: str | int) -> Any:
    return api.get(path, params=query).raise_for_status().json()
