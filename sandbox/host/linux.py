"""System calls that Python 3.11 has no wrapper for."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NEW_MOUNTS = 0x00020000
NEW_CGROUP = 0x02000000
NEW_HOSTNAME = 0x04000000
_NETWORK = 0x40000000
_PR_SET_PDEATHSIG = 1


def _call(function: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")


def unshare(flags: int) -> None:
    _call("unshare", flags)


def signal_when_parent_dies(signal: int) -> None:
    _call("prctl", _PR_SET_PDEATHSIG, signal)


def join_network(namespace: Path) -> None:
    with namespace.open() as file:
        _call("setns", file.fileno(), _NETWORK)


@contextmanager
def visit_network(namespace: Path) -> Iterator[None]:
    """Move the calling thread into a network namespace, with the threads and programs that it starts meanwhile."""
    with open("/proc/thread-self/ns/net") as home:
        join_network(namespace)
        try:
            yield
        finally:
            _call("setns", home.fileno(), _NETWORK)
