"""Work that another controller, such as Kueue, holds back, and the lease that must not run meanwhile.

Kueue gives a pod a scheduling gate, and suspends a Job. It does so as the object is made, when its end is already
written on it. So the hub takes the end off a gated pod, and writes a new one when the pod is let go.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from devpod_spawner.core import names
from devpod_spawner.core.api import results
from devpod_spawner.core.objects import Obj, annotations_of, condition, created_at, moment

GATED = "gated"
_OUR_OWN = "devpod-spawner.io/"
_SUSPENDED = "Waiting for its suspended Job to be admitted, as by Kueue. Its time has not begun."


def gate_message(*pods: Obj) -> str | None:
    """Say which scheduling gates hold these pods, if any. Ours is left out: it lasts only while peers are made."""
    found = {gate["name"] for pod in pods for gate in pod["spec"].get("schedulingGates") or ()}
    if gates := sorted(name for name in found if not name.startswith(_OUR_OWN)):
        return f"Waiting for the scheduling gate {' and '.join(gates)} to be lifted. Its time has not begun."
    return None


def suspension_message(job: Obj) -> str | None:
    """Say so if a Job is suspended. Its status shows that it was let go a moment after its spec does."""
    is_suspended = job["spec"].get("suspend") or condition(job, "Suspended").get("status") == "True"
    return _SUSPENDED if is_suspended else None


def gated_facts(message: str) -> dict[str, Any]:
    """The fields of `results.Pod` and `results.Job` for gated work, which has left our queue and has no place in it."""
    place = results.Place(position=None, estimated_start=None, held=False, booked_for=None)
    return {"state": "queued", "reason": GATED, "message": message, "queue": place, "expires_at": None}


def began_at(obj: Obj) -> datetime:
    """When a pod's or a Job's time began: as it was made, or as it was let go."""
    suspended = condition(obj, "Suspended")
    resumed = suspended.get("lastTransitionTime") if suspended.get("status") == "False" else None
    return moment(resumed or annotations_of(obj).get(names.BEGAN_AT)) or created_at(obj)


def end_after_suspension(job: Obj) -> datetime | None:
    """A Job's end, moved by the time that it was suspended. Its pods are made with the end that it had before."""
    waited = began_at(job) - created_at(job)
    end = moment(annotations_of(job["spec"]["template"]).get(names.EXPIRES_AT))
    return end + waited if end and waited else None


def has_deferred_lease(pod: Obj) -> bool:
    return names.DEFERRED_LEASE in annotations_of(pod)


def deferred_length(pods: Sequence[Obj], made_at: datetime) -> timedelta:
    """The length of the lease that these pods share, or zero if they have none."""
    notes = [annotations_of(pod) for pod in pods]
    if deferred := [int(each[names.DEFERRED_LEASE]) for each in notes if names.DEFERRED_LEASE in each]:
        return timedelta(seconds=max(deferred))
    end = max(filter(None, (moment(each.get(names.EXPIRES_AT)) for each in notes)), default=None)
    return max(end - made_at, timedelta(seconds=1)) if end else timedelta()


def let_go_at(pods: Sequence[Obj], now: datetime) -> datetime:
    """When gated pods were let go: as one that has begun says, or with the hub down, when the last got its node."""
    begun = (moment(annotations_of(pod).get(names.BEGAN_AT)) for pod in pods)
    scheduled = (condition(pod, "PodScheduled") for pod in pods)
    bound = (
        moment(each.get("lastTransitionTime")) if each.get("status") == "True" else None for each in scheduled
    )
    return max(filter(None, begun), default=min(now, max(each or now for each in bound)))
