"""What users are told about a resize. Notices may reach a public channel, so they name no program."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from devpod_spawner.core.api import results
from devpod_spawner.core.durations import format_duration
from devpod_spawner.core.errors import Refusal
from devpod_spawner.core.pods.resizes import WARNING, ResizeRecord, in_the_way
from devpod_spawner.core.queue.explain import place_of
from devpod_spawner.core.queue.leases import seconds

BUSY = Refusal("pod_busy", "It resizes a pod in which a program is busy, and waits until that has finished.")


def resize_view(
    record: ResizeRecord,
    programs: Sequence[results.Program] = (),
    waiting: results.Waiting | None = None,
    old_end: datetime | None = None,
) -> results.Resize:
    must_wait = waiting if waiting and waiting.reason != "its_turn" and record.state != "blocked" else None
    why = f" {must_wait.message}" if must_wait else ""
    messages = {
        "waiting": f"Waiting to resize to {record.size}.{why}",
        "blocked": f"The resize to {record.size} waits until no program is busy. Others may go first.",
        "warning": f"About to restart with {record.size}.",
        "stopping": f"Stopping, to come back with {record.size}.{why}",
        "starting": f"Starting with {record.size}.",
    }
    keeps_end = record.request.keeps_end
    return results.Resize(
        state=record.state,
        message=messages[record.state],
        **record.size.model_dump(),
        expires_at=(old_end or record.old_request.ends_at) if keeps_end else None,
        duration_seconds=None if keeps_end else seconds(record.request.duration),
        queue=place_of(must_wait) if must_wait else None,
        stops_at=record.stops_at if record.state == "warning" else None,
        programs=[replace(each, agreed=each.id in record.agreed) for each in programs],
    )


def preview(
    record: ResizeRecord,
    programs: Sequence[results.Program],
    waiting: results.Waiting,
    old_end: datetime | None,
) -> results.Resize:
    view = resize_view(record, programs, waiting, old_end)
    if view.queue:
        when = f"The pod goes on working until its turn. {waiting.message}"
    elif in_the_way(programs, record.agreed):
        when = "There is room for that now."
    else:
        when = f"There is room now, so it restarts after a warning of {format_duration(WARNING)}."
    if view.duration_seconds:
        lease = f"It gets a new lease of {format_duration(view.duration_seconds)}."
    else:
        lease = "Its lease ends as before." if view.expires_at else "It has no lease."
    return replace(view, state="preview", message=f"From {record.old_size} to {record.size}. {lease} {when}")


def outcome(record: ResizeRecord, message: str, *, failed: bool) -> results.Resize:
    return replace(resize_view(record), state="failed" if failed else "done", message=message)


def warning_notice(name: str, record: ResizeRecord) -> str:
    return (
        f"The pod {name} restarts in {format_duration(WARNING)} with {record.size}. Its programs end, and its "
        f"disks stay. To call that off: devpodctl resize {name} --cancel"
    )


def blocked_notice(name: str) -> str:
    return (
        f"The pod {name} is not resized while a program in it is busy. To see which: devpodctl resize {name}"
    )
