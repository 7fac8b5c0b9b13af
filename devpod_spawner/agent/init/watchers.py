"""The threads of a container's first process that follow its lease, its memory and its activity."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from pathlib import Path

from devpod_spawner.agent.common.marks import create_marks
from devpod_spawner.agent.common.report import log
from devpod_spawner.agent.common.rules import Rules
from devpod_spawner.agent.init.announcer import Announcer
from devpod_spawner.agent.init.editor_extension import EditorExtension
from devpod_spawner.agent.init.lease import is_overdue, read_end
from devpod_spawner.agent.init.memory.guard import memory_guard
from devpod_spawner.agent.init.memory.kills import MemoryKills
from devpod_spawner.agent.init.notebook_variables import EARLY_SECONDS, save_if_warned
from devpod_spawner.agent.init.processes.programs import ProgramList
from devpod_spawner.agent.init.temporary_files import TemporaryFiles, temporary_folders
from devpod_spawner.agent.probe.disk_use import DiskGauge
from devpod_spawner.agent.probe.sampler import Sampler

LEASE_SECONDS = 1
PROGRAMS_SECONDS = 0.5


def start_watchers(
    rules: Rules,
    environment: Mapping[str, str],
    overdue: threading.Event,
    servers_cpu_seconds: Callable[[], float] = lambda: 0,
    say: Callable[[str], None] = log,
) -> MemoryKills:
    """Start the threads. Once the lease and its leeway are over, `overdue` is set and the caller gets SIGCHLD."""
    caller = threading.get_ident()
    announcer, kills = Announcer(rules.warnings, environment), MemoryKills(say)

    def follow_lease() -> None:
        end, now = read_end(), datetime.now(timezone.utc)
        if is_overdue(end, now, rules.leeway):
            overdue.set()
            signal.pthread_kill(caller, signal.SIGCHLD)
        announcer.announce(end, now)

    with contextlib.suppress(OSError):  # the sidecar then tells the hub that it cannot see
        create_marks()
    sampler = Sampler(rules, environment, servers_cpu_seconds)
    # Apart, so that a GPU or a file server that does not answer delays no warning and no end.
    _repeat("the lease's timer", follow_lease, LEASE_SECONDS)
    _repeat("the report of kills for memory", lambda: kills.report_new(time.time()), LEASE_SECONDS)
    if guard := memory_guard(kills):
        _repeat("the memory guard", guard, LEASE_SECONDS)
    _repeat("the probe", sampler.sample, rules.probe_seconds)
    _repeat("the disks' gauge", DiskGauge(environment).publish, rules.probe_seconds)
    if "DEVPOD_JOB_ID" not in environment:
        extension = EditorExtension(Path(environment["HOME"]))
        _repeat("the search for editors", extension.install, 2 * rules.probe_seconds)
    if "DEVPOD_VARIABLES" in environment:
        _repeat("the early save of variables", save_if_warned, EARLY_SECONDS)
    if limit := int(environment.get("DEVPOD_TEMPORARY_BYTES", 0)):
        temporary = TemporaryFiles(temporary_folders(environment), limit)
        _repeat("the count of temporary files", temporary.check, rules.probe_seconds)
    return kills


def list_programs_when_asked(rules: Rules, jupyter: Callable[[], int | None]) -> None:
    _repeat(
        "the list of programs", ProgramList(jupyter, rules.probe_seconds).write_if_wanted, PROGRAMS_SECONDS
    )


def _repeat(name: str, step: Callable[[], float | None], seconds: float) -> None:
    """Call `step` for ever in a thread, whatever it raises. It may return a pause to take in place of `seconds`."""

    def loop() -> None:
        reported = None
        while True:
            pause = None
            try:
                pause = step()
            except Exception as error:
                if repr(error) != reported:
                    reported = repr(error)
                    log(f"{name} failed, and will try again: {reported}")
            time.sleep(pause or seconds)

    threading.Thread(target=loop, daemon=True).start()
