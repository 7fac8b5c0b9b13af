"""Which programs the machine's CPU time went to."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

IDLE = "idle"
_REST = "the rest"  # dd and wc, which end too soon to be seen, and the cluster's own work
# By command line. The first match counts.
_PROGRAMS = {
    "ssh": r"^ssh ",
    "ProxyCommand": r"devpodctl\S* proxy |proxy_command\.py",
    "the hub's proxy": r"configurable-http-proxy",
    "sidecar": r"devpod_spawner\.agent sidecar",
    "Jupyter": r"^\S*python\S* \S*jupyterhub-singleuser",
    "sshd": r"^(\S*/ld\.so .*)?sshd(-session)?: ",
    "kubectl": r"^\S*kubectl ",
    "Kubernetes": r"^\S*(kube-apiserver|kubelet|containerd) ",
}


@contextmanager
def counting(seconds: defaultdict[str, float]) -> Iterator[None]:
    """Add each program's CPU time to `seconds`. Together they make the time that passed, on all cores."""
    clocks = dict(_clocks())
    before, idle_before, began = _read(clocks), _idle_seconds(), time.monotonic()
    yield
    used = defaultdict(float, {IDLE: _idle_seconds() - idle_before})
    whole = (time.monotonic() - began) * (os.cpu_count() or 1)
    for clock, now in _read(clocks).items():
        used[clocks[clock]] += now - before[clock]
    used[_REST] = whole - sum(used.values())
    for program, amount in used.items():
        seconds[program] += amount


def _clocks() -> Iterator[tuple[int, str]]:
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, StopIteration):
            command = (process / "cmdline").read_text(errors="replace").replace("\0", " ")
            program = next(name for name, pattern in _PROGRAMS.items() if re.search(pattern, command))
            yield ~int(process.name) << 3 | 2, program  # as clock_getcpuclockid(3) does


def _read(clocks: dict[int, str]) -> dict[int, float]:
    readings = {}
    for clock in clocks:
        with suppress(OSError):  # it has ended
            readings[clock] = time.clock_gettime(clock)
    return readings


def _idle_seconds() -> float:
    return int(Path("/proc/stat").read_text().split()[4]) / os.sysconf("SC_CLK_TCK")
