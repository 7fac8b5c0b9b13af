"""A job's output as one stream, across ranks, attempts and dropped connections."""

import base64
import re
import time
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlencode

from ..errors import DevPodError, Unreachable
from ..models import Job
from ..transport.hub import OUTAGE_SECONDS, Hub, route

_RESUME_SECONDS = 0.25
_LONGEST_HELD_LINE = 64 * 1024
_INNER_LINE_START = re.compile(rb"(\n|\r(?!\n))(?=.)", re.DOTALL)


def read(
    hub: Hub, job_id: str, query: dict[str, int], report: Callable[[str], None], *, merge: bool
) -> Iterator[bytes]:
    merger, attempt, told = Merger(), 0, ""
    for record in _without_repeats(hub, job_id, query):
        if "data" not in record or record["attempt"] != attempt:
            yield from merger.flush()
        if not record and (wait := _renewed_wait(hub, job_id)) != told:  # the log is silent
            told = wait
            if wait:
                report(wait)
        if "note" in record:
            report(record["note"])
        if "data" in record:
            if attempt and record["attempt"] != attempt:
                report(f"Attempt {record['attempt']}:")
            attempt = record["attempt"]
            yield from merger.add(record["rank"], record["data"]) if merge else [record["data"]]
    yield from merger.flush()


def _renewed_wait(hub: Hub, job_id: str) -> str:
    """A note on a job that waits though its log has begun, as after a preemption or a build, or else nothing."""
    try:
        job = Job.from_json(hub.call("GET", route("jobs", job_id)))
    except DevPodError:
        return ""
    if not job.queue:
        return ""
    if not job.attempts:
        return (
            job.message or ""
            if job.reason == "preparing"
            else f"Job {job.id} is queued. {job.queue.outlook()}"
        )
    return f"Job {job.id} waits to run again. {job.queue.outlook()} {job.attempts[-1].message or ''}".strip()


def _without_repeats(hub: Hub, job_id: str, query: dict[str, int]) -> Iterator[dict[str, Any]]:
    attempt, last_heard = 0, time.monotonic()
    offsets: dict[int, int] = {}
    while True:
        cursor = ",".join(f"{attempt}.{rank}:{offset}" for rank, offset in offsets.items())
        path = f"{route('jobs', job_id, 'log-stream')}?{urlencode({**query, 'cursor': cursor})}"
        try:
            for record in hub.stream_records("GET", path):
                if record.get("end"):
                    return
                if "data" in record:
                    if record["attempt"] != attempt:
                        attempt, offsets = record["attempt"], {}
                    data, start = base64.b64decode(record["data"]), record["offset"]
                    seen = offsets.get(record["rank"], start)
                    record["data"] = data[max(0, seen - start) :]
                    offsets[record["rank"]] = max(seen, start + len(data))
                yield record
                last_heard = time.monotonic()
            raise Unreachable(f"The log of job {job_id} keeps being cut short. Try again.")
        except Unreachable:
            if time.monotonic() - last_heard > OUTAGE_SECONDS:
                raise
        time.sleep(_RESUME_SECONDS)


class Merger:
    """Puts `[rank N] ` before each line, and keeps ranks out of each other's lines and progress bars."""

    def __init__(self) -> None:
        self._held: dict[int, bytes] = {}
        self._last_rank, self._last_byte = 0, b"\n"

    def add(self, rank: int, data: bytes) -> Iterator[bytes]:
        data = self._held.pop(rank, b"") + data
        cut = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - cut > _LONGEST_HELD_LINE:
            cut = len(data)
        if cut < len(data):
            self._held[rank] = data[cut:]
        if cut:
            yield self._prefixed(rank, data[:cut])

    def flush(self) -> Iterator[bytes]:
        while self._held:
            rank = min(self._held)
            yield self._prefixed(rank, self._held.pop(rank))

    def _prefixed(self, rank: int, data: bytes) -> bytes:
        prefix = b"[rank %d] " % rank
        if self._last_byte == b"\n":
            start = prefix
        elif rank != self._last_rank:
            start = b"\n" + prefix
        else:
            start = prefix if self._last_byte == b"\r" and not data.startswith(b"\n") else b""
        self._last_rank, self._last_byte = rank, data[-1:]
        if b"\r" in data:
            return start + _INNER_LINE_START.sub(lambda end: end[0] + prefix, data)
        return start + data[:-1].replace(b"\n", b"\n" + prefix) + data[-1:]
