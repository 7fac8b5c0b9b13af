"""The admin panel's table of pods and jobs. Only the rows of the page that is asked for are built."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from devpod_spawner.core.admin.rights import Rights
from devpod_spawner.core.api.requests.admin import ListWork
from devpod_spawner.core.api.results import Activity
from devpod_spawner.core.api.results.admin import Work, WorkPage
from devpod_spawner.core.queue.allocations import Allocation
from devpod_spawner.core.users.people import Person


@dataclass(frozen=True, slots=True)
class Row:
    """A running pod or job, with its owner and its activity."""

    allocation: Allocation
    person: Person
    activity: Activity | None

    @property
    def id(self) -> str:
        allocation = self.allocation
        return pod_id(self.person, allocation.name) if allocation.kind == "pod" else allocation.name

    @property
    def activity_state(self) -> Literal["active", "idle", "unknown"]:
        return self.activity.state if self.activity else "unknown"


def pod_id(person: Person, name: str) -> str:
    return f"{person.name}/{name}"


def is_of_type(gpu_type: str | None, wanted: str | None) -> bool:
    return not wanted or wanted.lower() == (gpu_type or "cpu")


def _idleness(row: Row) -> float | None:
    if row.activity and row.activity.state == "idle" and row.activity.idle_since:
        return -row.activity.idle_since.timestamp()
    return float("-inf") if row.activity_state == "active" else None


_SORT_KEYS: Mapping[str, Callable[[Row], Any]] = {
    "owner": attrgetter("person.name"),
    "name": attrgetter("allocation.name"),
    "gpus": attrgetter("allocation.gpus"),
    "use": lambda row: row.activity.gpu_percent if row.activity else None,
    "idle": _idleness,
    "left": attrgetter("allocation.expires_at"),
    "started": attrgetter("allocation.started_at"),
}


def in_order(rows: Iterable[Row]) -> list[Row]:
    """Sort rows into the order that settles ties, so that no row shows on two pages."""
    return sorted(rows, key=attrgetter("person.name", "allocation.name", "allocation.key"))


def work_page(rows: Iterable[Row], wanted: ListWork, rights: Rights) -> WorkPage:
    """One page of `rows`, which come `in_order`. Those with no value to sort by go last, in either direction."""
    key = _SORT_KEYS[wanted.sort]
    matching = list(_matching(rows, wanted, rights))
    values = list(map(key, matching))
    known = [place for place, value in enumerate(values) if value is not None]
    known.sort(key=values.__getitem__, reverse=wanted.descending)
    if len(known) < wanted.offset + wanted.limit:
        known += [place for place, value in enumerate(values) if value is None]
    page = known[wanted.offset : wanted.offset + wanted.limit]
    return WorkPage(total=len(matching), items=[work_view(matching[place], rights) for place in page])


def _matching(rows: Iterable[Row], wanted: ListWork, rights: Rights) -> Iterable[Row]:
    if not rights.see.everyone:
        rows = (row for row in rows if rights.see.covers(row.person))
    if wanted.kind:
        rows = (row for row in rows if row.allocation.kind == wanted.kind)
    if wanted.gpu_type:
        rows = (row for row in rows if is_of_type(row.allocation.gpu_type, wanted.gpu_type))
    if wanted.activity:
        rows = (row for row in rows if row.activity_state == wanted.activity)
    if words := (wanted.search or "").lower().split():
        rows = (row for row in rows if all(word in _searched(row) for word in words))
    return rows


def _searched(row: Row) -> str:
    return "\n".join((pod_id(row.person, row.allocation.name), *row.allocation.nodes)).lower()


def work_view(row: Row, rights: Rights) -> Work:
    allocation = row.allocation
    runs = allocation.pods and all(pod.get("status", {}).get("phase") == "Running" for pod in allocation.pods)
    return Work(
        id=row.id,
        kind=allocation.kind,
        interactive=allocation.interactive,
        owner=row.person.name,
        name=allocation.name,
        state="stopping" if allocation.stopping else "running" if runs else "starting",
        gpu_type=allocation.gpu_type,
        gpus=allocation.gpus,
        nodes=list(allocation.nodes),
        preemptible=allocation.preemptible,
        started_at=allocation.started_at,
        expires_at=allocation.expires_at,
        activity=row.activity,
        may_manage=rights.may_manage(row.person),
    )
