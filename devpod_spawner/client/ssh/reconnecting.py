"""Connecting to a pod again and again, through network faults and the pod's restarts."""

import time
from collections.abc import Callable
from typing import NoReturn

from ..errors import DevPodError, Unreachable
from ..names import command_for
from ..transport.hub import Hub
from .tickets import try_for_ticket

_MAX_FAILURES = 5


def stay_connected(
    hub: Hub, pod: str, connect: Callable[[], None], report: Callable[[str], None], *, work: str
) -> NoReturn:
    """`connect` returns when a connection has ended, and raises if it got none. `work` is such as "Forwarding"."""
    failures = 0
    while True:
        try:
            connect()
            failures = 0
            report("The connection ended. Reconnecting.")
        except Unreachable:
            pass
        except DevPodError as error:
            failures += 1
            if error.reason != "ssh_failed" or failures == _MAX_FAILURES:
                raise
        time.sleep(2**failures / 2)
        _wait_for_pod(hub, pod, report, work)


def _wait_for_pod(hub: Hub, pod: str, report: Callable[[str], None], work: str) -> None:
    """Wait until the pod takes connections. It is never started: a forgotten connection must not undo `down`."""
    reported = None
    while True:
        try:
            try_for_ticket(hub, pod)
            return
        except Unreachable:
            waiting_for = "Waiting for the hub."
        except DevPodError as error:
            if error.reason == "pod_stopped":
                waiting_for = f"Pod {pod} is stopped. {work} resumes after: {command_for('up', pod)}"
            elif error.reason == "queued":
                waiting_for = f"Pod {pod} is waiting in the queue. {work} resumes when it starts."
            elif error.reason in ("pod_starting", "job_starting"):
                waiting_for = f"Waiting for {pod} to start."
            else:
                raise
        if waiting_for != reported:
            report(waiting_for)
        reported = waiting_for
        time.sleep(1)
