"""A dev pod and a job take turns on the only GPU, and each asks while the other holds it."""

import time
from collections.abc import Callable

from bench.changes import Change, Changes
from bench.figures import Figure, Spread
from devpod_spawner.core.objects import has_ended
from sandbox.errors import SandboxError
from sandbox.process import wait_for
from tests.support.own_hub import OwnHub
from tests.support.users import User

_REQUESTS = {"pods": {}, "jobs": {"command": ["sleep", "600"]}}


def handoff_s(hub: OwnHub, pods: Changes, rounds: int) -> Figure:
    users = {kind: hub.user() for kind in _REQUESTS}
    taken: dict[str, list[float]] = {kind: [] for kind in _REQUESTS}
    began = time.monotonic()
    release = ask(users["jobs"], "jobs", expected="starting")
    holder = pods.first("the first holder", began, lambda change: change.kind == "ADDED")
    for kind in list(_REQUESTS) * rounds:
        release_next = ask(users[kind], kind, expected="queued")
        release()
        freed = pods.first("the GPU to be freed", holder.at, frees(holder))
        holder = pods.first("the next pod", holder.at, _follows(holder))
        taken[kind].append(holder.at - freed.at)
        release = release_next
    release()
    parts = {f"to waiting {kind}, s": Spread.of(samples) for kind, samples in taken.items()}
    return Figure("handoff_s", max(parts.values(), key=lambda spread: spread.median), at_most=1, parts=parts)


def ask(user: User, kind: str, *, expected: str) -> Callable[[], None]:
    """Request a pod or a job. Return a function that lets it run, and then ends it."""
    wait_for(lambda: not _is_active(user, kind), "the last one to have ended", interval=0.2)
    answer = user.api.post(kind, json={"gpu": "gpu", **_REQUESTS[kind]}).raise_for_status().json()
    if answer["state"] != expected:
        raise SandboxError(f"A request that should be {expected} is {answer['state']}.")
    path = f"jobs/{answer['id']}" if kind == "jobs" else f"pods/{answer['name']}"

    def release() -> None:
        wait_for(lambda: user.api.get(path).json()["state"] == "running", f"{path} to run", interval=0.2)
        (user.api.post(f"{path}/cancel") if kind == "jobs" else user.api.delete(path)).raise_for_status()

    return release


def _is_active(user: User, kind: str) -> bool:
    return any(each["state"] in ("starting", "running") for each in user.api.get(kind).json())


def _uid(change: Change) -> str:
    return str(change.object["metadata"]["uid"])


def frees(holder: Change) -> Callable[[Change], bool]:
    """Return a test for the change after which the scheduler no longer counts this pod."""
    return lambda change: (
        _uid(change) == _uid(holder) and (change.kind == "DELETED" or has_ended(change.object))
    )


def _follows(holder: Change) -> Callable[[Change], bool]:
    return lambda change: change.kind == "ADDED" and _uid(change) != _uid(holder)
