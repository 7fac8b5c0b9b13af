"""Kubernetes' events about a job's pods, which it keeps only for an hour."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from devpod_spawner.core.api.results.operations import JobEvent
from devpod_spawner.core.objects import Obj
from devpod_spawner.core.pods.events import last_seen
from devpod_spawner.core.users.notices import plain

_MOST_OF_A_LAUNCH = 20
# Every pod has several of each, which say nothing of a failure.
_ROUTINE = ("Created", "Started", "Pulled", "Killing", "SuccessfulCreate", "Completed", "FailedIndexes")


def telling_events(events: Iterable[Obj], nodes: Mapping[str, str | None], now: datetime) -> list[JobEvent]:
    """The latest of one launch's `events` that may tell why it failed, warnings first. `nodes` go by the pod's uid."""
    telling = [each for each in events if each.get("reason") not in _ROUTINE]
    return [
        JobEvent(
            at=last_seen(each) or now,
            reason=plain(each.get("reason", ""), 100),
            message=plain(each.get("message", ""), 400),
            node=nodes.get(each["involvedObject"].get("uid")),
        )
        for each in sorted(telling, key=lambda each: each.get("type") == "Warning")[-_MOST_OF_A_LAUNCH:]
    ]
