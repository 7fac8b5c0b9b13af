"""Usage records: the time for which a pod held its GPUs, by its own object, and who pays for it."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import TypedDict

from devpod_spawner.core import names
from devpod_spawner.core.objects import (
    Obj,
    allocation_key,
    condition,
    container_statuses,
    container_time,
    is_terminating,
    labels_of,
    moment,
    pod_name_of,
    reported_ended_at,
    termination_of,
)
from devpod_spawner.core.pods.diagnosis import explain_ending, main_status
from devpod_spawner.core.queue.allocations import blocked_by, expiry_of, purpose_of
from devpod_spawner.core.queue.leases import Work
from devpod_spawner.core.settings.policy import UsageSettings
from devpod_spawner.core.users.people import Person


@dataclass(frozen=True, slots=True)
class UsageRecord:
    """The time that a dev pod, or one rank of a job, had on its node."""

    uid: str
    run: str
    """The key of its allocation, which the ranks of one launch share."""
    kind: Work
    owner: str
    name: str
    gpu_type: str | None
    gpus: int
    preemptible: bool
    started_at: datetime
    ended_at: datetime | None = None
    ending: str | None = None
    """How it ended, as far as Kubernetes can tell."""
    blocked_gpus: int = 0
    account: str | None = None
    """The group that pays, if any."""
    price: float | None = None
    currency: str | None = None
    """None until the account and the price are fixed, as it is first stored."""
    node: str | None = None
    lease_seconds: int | None = None
    """The time that it had when it started, if it had an end."""

    @property
    def charged_gpus(self) -> int:
        return self.gpus + self.blocked_gpus


def opened(pod: Obj, now: datetime) -> UsageRecord | None:
    """A new record for a pod that is bound, since it holds its GPUs from then on, also while its image is pulled."""
    labels = labels_of(pod)
    if not pod["spec"].get("nodeName") or names.OWNER not in labels:
        return None
    scheduled = condition(pod, "PodScheduled")
    bound_at = scheduled.get("lastTransitionTime") if scheduled.get("status") == "True" else None
    job = labels.get(names.JOB)
    started_at = min(datetime.fromisoformat(bound_at or pod["metadata"]["creationTimestamp"]), now)
    expires_at = expiry_of(pod)
    return UsageRecord(
        uid=pod["metadata"]["uid"],
        run=allocation_key(pod),
        kind=purpose_of(pod) or ("job" if job else "pod"),
        owner=labels[names.OWNER],
        name=job or pod_name_of(pod),
        gpu_type=labels.get(names.GPU_TYPE),
        gpus=int(labels.get(names.GPUS, 0)),
        preemptible=names.PREEMPTIBLE in labels,
        started_at=started_at,
        lease_seconds=round((expires_at - started_at).total_seconds()) if expires_at else None,
        blocked_gpus=blocked_by(pod),
        node=pod["spec"]["nodeName"],
    )


def closed(record: UsageRecord, end: datetime, ending: str, now: datetime) -> UsageRecord:
    # A node's clock may be ahead of the hub's, or behind the scheduler's.
    return replace(record, ended_at=max(record.started_at, min(end, now)), ending=ending)


def end_of(pod: Obj, last_seen: datetime) -> datetime:
    """When an ended pod let its GPUs go. The cache, which may have been behind, showed it alive at `last_seen`."""
    if _finished_at(main_status(pod)):
        return max(filter(None, map(_finished_at, container_statuses(pod))))
    changes = (moment(each.get("lastTransitionTime")) for each in pod["status"].get("conditions") or [])
    end = max([last_seen, *filter(None, changes)])
    return min(end, reported_ended_at(pod) or end)


def ending_of(pod: Obj) -> str:
    reason = explain_ending(pod).reason
    # The code of a program that was told to end says nothing of why.
    return "deleted" if is_terminating(pod) and reason in ("completed", "exit_code", "lost") else reason


def _finished_at(status: Obj) -> datetime | None:
    return container_time(termination_of(status), "finishedAt")


class Billing(TypedDict):
    """The fields of a `UsageRecord` that say who pays and how much. They are fixed when its run starts."""

    account: str | None
    price: float | None
    currency: str


def billing(person: Person, gpu_type: str | None, settings: UsageSettings) -> Billing:
    listed = (group for group in settings.accounts if group in person.groups)
    account = next(listed, None) if settings.accounts else min(person.groups, default=None)
    return Billing(account=account, price=settings.prices.get(gpu_type or ""), currency=settings.currency)
