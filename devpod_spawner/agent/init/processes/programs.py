"""Listing what the user runs in a dev pod, and which of it is busy, so that a resize can say what it would end."""

import contextlib
import json
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from devpod_spawner.agent.common import marks, paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.processes import Process, command_line, cpu_seconds, descendants
from devpod_spawner.agent.init.processes.roles import ProcessTree
from devpod_spawner.agent.probe.traffic import bytes_moved

WATCH_SECONDS = 1
# A program counts as busy this long after it was seen to be, since many work in bursts.
MEMORY_SECONDS = 10
BUSY_CPU_SECONDS = 0.05
BUSY_BYTES = 100_000
# These keep the answer within what the hub reads.
MOST_LISTED, LONGEST_TITLE = 30, 100

_KERNEL = re.compile(r"kernel-[\w-]+\.json|ipykernel_launcher")
_EDITOR = re.compile(r"/(\.[\w-]+[-_]server(-insiders)?|devpod-editors|code-server[^/]*|run/editors)/")
_ASKER = re.compile(r"devpodctl\S* resize")
_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd")

Listed = dict[str, str | bool]


class ProgramList:
    """Writes the list whenever the sidecar asks for it. Nothing is measured otherwise."""

    def __init__(self, jupyter: Callable[[], int | None], probe_seconds: float) -> None:
        self._jupyter, self._probe_seconds = jupyter, probe_seconds
        self._busy_at: dict[int, float] = {}

    def write_if_wanted(self) -> None:
        if not paths.PROGRAMS_WANTED.exists():
            return
        before = _work_done(descendants())
        time.sleep(WATCH_SECONDS)
        paths.PROGRAMS_WANTED.unlink(missing_ok=True)
        replace_file(paths.PROGRAMS, json.dumps({"at": time.monotonic(), "programs": self._list(before)}))

    def _list(self, before: dict[int, tuple[float, float]]) -> list[Listed]:
        processes, now = descendants(), time.monotonic()
        tree, after = ProcessTree(processes, list(filter(None, [self._jupyter()]))), _work_done(processes)
        programs = {top.pid: _with_descendants(top, tree) for top in _programs(os.getpid(), tree)}
        working = _in_a_cell() | self._on_a_busy_gpu([pid for pids in programs.values() for pid in pids])
        for top, pids in programs.items():
            seconds, moved = (sum(after[p][n] - before.get(p, (0, 0))[n] for p in pids) for n in (0, 1))
            has_new_parts = not before.keys() >= set(pids)
            if seconds >= BUSY_CPU_SECONDS or moved >= BUSY_BYTES or has_new_parts or working & set(pids):
                self._busy_at[top] = now
        self._busy_at = {pid: at for pid, at in self._busy_at.items() if now - at < MEMORY_SECONDS}
        listed = [_describe(pid, pid in self._busy_at) for pid in programs]
        listed.sort(key=lambda each: not each["busy"])
        if rest := listed[MOST_LISTED:]:
            title = f"{len(rest)} more programs"
            listed[MOST_LISTED:] = [
                {"id": "more", "kind": "command", "title": title, "busy": rest[0]["busy"]}
            ]
        return listed

    def _on_a_busy_gpu(self, pids: list[int]) -> set[int]:
        """Those that may be what keeps a GPU busy. A program that waits for one can use no CPU at all."""
        used = marks.latest(["gpu"])
        if not used or time.time() - used.at > 2 * self._probe_seconds + WATCH_SECONDS:
            return set()
        return set(filter(_has_a_gpu_open, pids)) or set(pids)


def _programs(parent: int, tree: ProcessTree) -> Iterator[Process]:
    """The first process of each program: what terminals, editors and Jupyter have started."""
    for process in tree.children[parent]:
        words = command_line(process.pid)
        is_ours = _EDITOR.search(" ".join(words[:2])) or _ASKER.search(" ".join(words))
        if (is_ours or tree.is_session_host(process)) and not _is_kernel(words):
            yield from _programs(process.pid, tree)
        else:
            yield process


def _with_descendants(top: Process, tree: ProcessTree) -> list[int]:
    pids = [top.pid]
    for pid in pids:
        pids.extend(child.pid for child in tree.children[pid])
    return pids


def _work_done(processes: list[Process]) -> dict[int, tuple[float, float]]:
    moved = bytes_moved(each.pid for each in processes)
    return {each.pid: (cpu_seconds(each.pid) or 0, moved.get(each.pid, 0)) for each in processes}


def _in_a_cell() -> set[int]:
    try:
        return set(map(int, paths.BUSY_KERNELS.read_text().split()))
    except (OSError, ValueError):
        return set()


def _has_a_gpu_open(pid: int) -> bool:
    with contextlib.suppress(OSError):
        opened = map(os.path.realpath, Path(f"/proc/{pid}/fd").iterdir())
        return any(each.startswith(_GPU_DEVICES) for each in opened)
    return False


def _is_kernel(words: list[str]) -> bool:
    return any(_KERNEL.fullmatch(os.path.basename(word)) for word in words[1:])


def _describe(pid: int, busy: bool) -> Listed:
    words = command_line(pid)
    if _is_kernel(words):
        kind, title = "kernel", _notebook_of(pid) or "A notebook's kernel"
    else:
        kind, title = "command", " ".join([os.path.basename(words[0]), *words[1:]])
    title = title[:LONGEST_TITLE].encode(errors="replace").decode()
    return {"id": str(pid), "kind": kind, "title": title, "busy": busy}


def _notebook_of(pid: int) -> str | None:
    with contextlib.suppress(OSError):
        if found := re.search(
            rb"(?:^|\0)JPY_SESSION_NAME=([^\0]*)", Path(f"/proc/{pid}/environ").read_bytes()
        ):
            return os.path.basename(os.fsdecode(found[1]))
    return None
