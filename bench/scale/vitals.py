"""Instruments inside a hub: its stalls, its memory, and which work calls Kubernetes."""

import asyncio
import gc
import re
import sys
import time
from collections import Counter
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from kubernetes_asyncio.client.rest import RESTClientObject
from prometheus_client import REGISTRY
from tornado.web import RequestHandler

READ_HEADER = "X-Measured-Read"
_TICK = 0.005

_counts: Counter[str] = Counter()
_longest = {"longest_stall_ms": 0.0, "longest_own_stall_ms": 0.0, "longest_gc_ms": 0.0}
_is_a_read: ContextVar[bool] = ContextVar("is_a_read", default=False)
_tasks: list[asyncio.Task[None]] = []


def install() -> None:
    if not _tasks:
        _tasks.append(asyncio.get_running_loop().create_task(_time_stalls()))
        _time_collections()
        _count_calls()


def _note(name: str, seconds: float) -> None:
    _longest[name] = max(_longest[name], seconds * 1000)


async def _time_stalls() -> None:
    """Time the loop's stalls by CPU time, and by the wall clock, which counts waits for the interpreter or a core."""
    while True:
        due, used = time.perf_counter() + _TICK, time.process_time()
        await asyncio.sleep(_TICK)
        late = time.perf_counter() - due
        _note("longest_stall_ms", late)
        _note("longest_own_stall_ms", min(late, time.process_time() - used))


def _time_collections() -> None:
    began = 0.0

    def on_collection(phase: str, _: object) -> None:
        nonlocal began
        if phase == "start":
            began = time.perf_counter()
        else:
            _note("longest_gc_ms", time.perf_counter() - began)

    gc.callbacks.append(on_collection)


def _count_calls() -> None:
    """Count calls to Kubernetes, KubeSpawner's and ours. Tasks that a read starts inherit its mark."""
    handler: Any = RequestHandler
    client: Any = RESTClientObject
    execute, request = handler._execute, client.request

    async def marking(self: RequestHandler, *args: Any, **kwargs: Any) -> Any:
        _is_a_read.set(READ_HEADER in self.request.headers)
        _counts["reads"] += _is_a_read.get()
        return await execute(self, *args, **kwargs)

    async def counting(*args: Any, **kwargs: Any) -> Any:
        _counts["calls_by_reads" if _is_a_read.get() else "other_calls"] += 1
        return await request(*args, **kwargs)

    handler._execute, client.request = marking, counting


class Report(RequestHandler):
    """Serves the figures since the last report. Its own garbage collection counts as no stall."""

    async def get(self) -> None:
        longest = _longest.copy()
        gc.collect()
        await asyncio.sleep(4 * _TICK)
        kib = dict(re.findall(r"(\w+):\s+(\d+) kB", Path("/proc/self/status").read_text()))
        checks = REGISTRY.get_sample_value("jupyterhub_check_routes_duration_seconds_count") or 0
        self.write(
            {name: _counts.pop(name, 0) for name in ("reads", "calls_by_reads", "other_calls")}
            | longest
            | {"resident_mib": int(kib["VmRSS"]) / 1024, "peak_mib": int(kib["VmHWM"]) / 1024}
            | {"blocks": sys.getallocatedblocks(), "route_checks": checks - _counts["route_checks"]}
        )
        _counts["route_checks"] = int(checks)
        _longest.update(dict.fromkeys(_longest, 0.0))
