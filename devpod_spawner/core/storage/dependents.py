"""What depends on a claim or a snapshot, and so keeps it from being removed or replaced."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from devpod_spawner.core import names
from devpod_spawner.core.errors import DiskInUse
from devpod_spawner.core.objects import Obj, claims_of, has_ended, is_terminating, labels_of, pod_name_of
from devpod_spawner.core.queue.items import QueueItem
from devpod_spawner.core.storage.inventory import Snapshot
from devpod_spawner.core.storage.records import copy_state_of, is_snapshot

_MOST_NAMED = 5


class Dependant(NamedTuple):
    """Something that uses a claim or a snapshot, in words for its owner."""

    words: str
    is_passing: bool = False
    """It lets go by itself, and is likely to within moments."""


def dependants(
    *,
    pods: Iterable[Obj],
    jobs: Iterable[Obj],
    waiting: Iterable[QueueItem],
    claims: Iterable[Obj],
    snapshots: Iterable[Snapshot],
    pending_snapshots: Iterable[str],
    now: datetime,
) -> Mapping[str, list[Dependant]]:
    """What uses each claim or VolumeSnapshot, by its name."""
    found: dict[str, list[Dependant]] = defaultdict(list)

    def add(sources: Iterable[str | None], words: str, *, is_passing: bool = False) -> None:
        for source in filter(None, sources):
            if words not in (each.words for each in found[source]):
                found[source].append(Dependant(words, is_passing))

    for pod in pods:
        if not has_ended(pod):
            add(claims_of(pod["spec"]), _words_for(pod), is_passing=is_terminating(pod))
    # One whose pods have ended may be about to wait for another attempt.
    for template in (job["spec"]["template"] for job in jobs):
        add(claims_of(template["spec"]), _words_for(template), is_passing=True)
    for item in waiting:
        add(
            item.request.claims,
            f"the waiting {item.kind} {item.name if item.kind == 'pod' else item.sweep or item.id}",
        )
    for claim in claims:
        if (copying := copy_state_of(claim)) and not (
            copying.failure or is_snapshot(claim) or is_terminating(claim)
        ):
            add(
                [copying.from_claim, copying.from_volume_snapshot],
                f"the copy to the disk {labels_of(claim)[names.DISK]}",
            )
    for each in snapshots:
        words = f"the unfinished snapshot {each.note.name}"
        add([each.claim_being_read(now)], words, is_passing=each.note.origin == "stop")
    add(pending_snapshots, "the snapshot of its last stop", is_passing=True)
    return found


def _words_for(pod: Obj) -> str:
    labels = labels_of(pod)
    if labels[names.KIND] == "pod":
        return f"the pod {pod_name_of(pod)}"
    if job := labels.get(names.JOB):
        return f"the job {names.sweep_of(job) or job}"
    return "the pod that moves your files, which ends two minutes after a transfer"


def check_unused(what: str, found: Sequence[Dependant]) -> None:
    if found:
        listed = ", ".join(each.words for each in found[:_MOST_NAMED])
        more = f" and {len(found) - _MOST_NAMED} more" if len(found) > _MOST_NAMED else ""
        raise DiskInUse(f"{what} is in use by {listed}{more}. Stop that, or wait until it has ended.")
