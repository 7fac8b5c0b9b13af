"""One srun's tasks on one node: it starts them, carries their input and output, and tells srun how each ended."""

import contextlib
import os
import queue
import shutil
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from devpod_spawner.agent.common.processes import container_environment, descendants, reap, send_signal, spawn
from devpod_spawner.agent.common.report import JOB_STOPPING
from devpod_spawner.agent.common.rules import Rules
from devpod_spawner.agent.init.processes.shutdown import stop_everything
from devpod_spawner.agent.slurm.link import Link, StepRequest
from devpod_spawner.agent.slurm.signals import next_signal, take_signals, wake_main_thread

CHUNK_BYTES = 64 * 1024


def run_step() -> int:
    take_signals("devpod-step")
    link = Link(0)
    messages = link.messages()
    if first := next(messages, None):
        _Step(link).run(first[1], messages)
    return 0


class _Step:
    """The tasks that are still running, by process id, and the threads that serve them."""

    def __init__(self, link: Link) -> None:
        self._link, self._environment = link, container_environment()
        self._running: dict[int, int] = {}
        self._inputs: list[queue.SimpleQueue[bytes]] = []
        self._outputs: list[threading.Thread] = []
        self._must_stop = threading.Event()

    def run(self, request: StepRequest, messages: Iterator[tuple[Any, ...]]) -> None:
        for task, own in request.tasks.items():
            try:
                self._start(task, request, own)
            except OSError as error:
                problem = f"srun: {error.filename or request.command[0]}: {error.strerror}\n"
                self._link.send("output", task, 2, os.fsencode(problem))
                self._link.send("exit", task, 127 if isinstance(error, FileNotFoundError) else 126, False)
        _in_background(self._obey, messages)
        while self._running:
            next_signal()
            self._report(reap())
            if self._must_stop.is_set():
                self._stop()
        if descendants():  # what the tasks left behind ends with them, as under Slurm
            self._stop()
        for thread in self._outputs:
            thread.join()

    def _start(self, task: int, request: StepRequest, own: Mapping[str, str]) -> None:
        os.chdir(self._folder(request))
        merged = {**self._environment, **request.changed, **own, "PWD": os.getcwd()}
        environment = {name: value for name, value in merged.items() if value is not None}
        name = request.command[0]
        program = shutil.which(name, path=environment.get("PATH")) or name
        (stdin, feed), (output, stdout), (errors, stderr) = os.pipe(), os.pipe(), os.pipe()
        try:
            self._running[spawn(program, request.command, environment, {0: stdin, 1: stdout, 2: stderr})] = (
                task
            )
        finally:
            for descriptor in (stdin, stdout, stderr):
                os.close(descriptor)
        self._inputs.append(waiting := queue.SimpleQueue[bytes]())
        _in_background(_feed, waiting, feed)
        self._outputs += [_in_background(self._relay, task, *each) for each in ((1, output), (2, errors))]

    def _folder(self, request: StepRequest) -> str:
        """srun's folder. On scratch disks that may be on its node alone, and this node's own copy stands in."""
        if os.path.isdir(request.folder):
            return request.folder
        return request.folder.replace(request.home_folder, self._environment["SLURM_SUBMIT_DIR"], 1)

    def _relay(self, task: int, stream: int, descriptor: int) -> None:
        """Send whole lines, so that those of several tasks do not mix."""
        held = b""
        while data := os.read(descriptor, CHUNK_BYTES):
            held += data
            end = max(held.rfind(b"\n"), held.rfind(b"\r")) + 1 or len(held) * (len(held) >= CHUNK_BYTES)
            if end:
                self._link.send("output", task, stream, held[:end])
                held = held[end:]
        if held:
            self._link.send("output", task, stream, held)

    def _obey(self, messages: Iterator[tuple[Any, ...]]) -> None:
        for kind, value in messages:
            if kind == "input":
                for waiting in self._inputs:
                    waiting.put(value)
            elif kind == "signal":
                for pid in list(self._running):
                    send_signal(pid, value)
            else:
                break
        self._must_stop.set()  # at srun's word, or because it has gone
        wake_main_thread()

    def _stop(self) -> None:
        if not JOB_STOPPING.exists():  # or else the wrapper is at it, and each process gets one SIGTERM
            self._report(stop_everything(None, Rules.of(self._environment).grace))

    def _report(self, ended: Mapping[int, int]) -> None:
        for pid in ended.keys() & self._running.keys():
            self._link.send("exit", self._running.pop(pid), ended[pid], JOB_STOPPING.exists())


def _feed(waiting: "queue.SimpleQueue[bytes]", descriptor: int) -> None:
    with contextlib.suppress(OSError), open(descriptor, "wb") as pipe:
        while data := waiting.get():
            pipe.write(data)
            pipe.flush()


def _in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
