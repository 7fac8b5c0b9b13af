"""One job of a GPU kernel as the relay sees it, from the request to its end."""

import ast
import itertools
import signal
import time
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import Any, Protocol

from devpod_spawner.agent.gpu_kernels.hub_job import ENDED, HubJob, Job
from devpod_spawner.agent.gpu_kernels.link import CONTROL, IOPUB, SHELL, Endpoint, Link
from devpod_spawner.agent.gpu_kernels.loop import Frames, Loop
from devpod_spawner.agent.gpu_kernels.notebook import Notebook
from devpod_spawner.agent.gpu_kernels.protocol import Frontend, Json, Message

# How long a cell waits to hear from the hub why its kernel ended.
REASON_SECONDS = 10
IN_KERNEL = Path(__file__).with_name("in_kernel.py").read_text(encoding="utf-8")


class Stage(Enum):
    """How far a job has come."""

    QUEUED = auto()
    STARTING = auto()
    READY = auto()
    STOPPING = auto()
    GONE = auto()


class Owner(Protocol):
    """Who hears of a job's progress."""

    def on_progress(self, job: Job) -> None: ...
    def on_ready(self) -> None: ...
    def on_output(self, message: Message) -> None: ...
    def on_stopping(self) -> None: ...
    def on_lost(self, why: str) -> None: ...


class Remote:
    """A job and its real kernel. link.py lists the events."""

    def __init__(self, loop: Loop, frontend: Frontend, notebook: Notebook, owner: Owner) -> None:
        self._loop, self._frontend, self._notebook, self._owner = loop, frontend, notebook, owner
        self.link = Link(loop, self, self._receive)
        self.stage = Stage.QUEUED
        self.save: Json | None = None
        """How the save at a stop went."""
        self._numbers = itertools.count()
        self._waiting: dict[object, Callable[[Json], None]] = {}
        self._hears_broadcasts = self._is_closed = self.has_been_ready = False
        self._code: int | None = None
        self._gone_at, self._key = 0.0, ""
        self._job: Job = {}

    def begin(self, endpoint: Endpoint, request: Job | str) -> None:
        """Submit a request, or take over the job of this id."""
        self.endpoint = self.link.listen(endpoint)
        if not isinstance(request, str):
            port = self.endpoint.port
            command = [word.replace("{port}", str(port)) for word in request["command"]]
            request = request | {"command": command, "holder_port": port, "secret": endpoint.public_key}
        self.hub = HubJob(request, lambda job: self._loop.post(lambda: self._on_job(job)))

    def tick(self) -> None:
        if self.stage not in (Stage.QUEUED, Stage.GONE) and not self.link.has_peer():
            self.on_ended()
        if self.stage is Stage.GONE and time.monotonic() - self._gone_at > REASON_SECONDS:
            self._report_the_end()
        if self.stage is Stage.READY:
            self._follow_renames()

    def ask(self, request: Json, then: Callable[[Json], None]) -> None:
        """Send a request of agent/variables/kernel.py. If the job ends first, `then` gets the save at its stop."""
        self._follow_renames()
        self._waiting[number := next(self._numbers)] = then
        if request["do"] == "final":
            self.link.tell("stop", seconds=request["seconds"])
        else:
            self.link.tell("ask", number=number, request=request)

    def call(self, function: str, *arguments: Any, then: Callable[[Any], None]) -> None:
        """Call a function of in_kernel.py. A failure gives None."""
        call = f"scope[{function!r}](__import__('IPython').get_ipython(), *{arguments!r})"
        expression = (
            f"(lambda scope, run: run({IN_KERNEL!r}, scope) or {call})({{}}, __import__('builtins').exec)"
        )

        def read(reply: Json) -> None:
            result = reply.get("user_expressions", {}).get("result", {})
            then(ast.literal_eval(result["data"]["text/plain"]) if result.get("status") == "ok" else None)

        self._execute("pass", read, user_expressions={"result": expression})

    def end(self, *, stay: bool = False) -> None:
        """Shut the kernel down and save nothing. With `stay`, the job waits for the next relay."""
        self._request(CONTROL, "shutdown_request", {"restart": False}, lambda _: None)
        self.link.tell("end", stay=stay)
        self.close()

    def close(self) -> None:
        """A kernel that still runs then saves its variables and ends."""
        self._is_closed = True
        self.link.close()
        self.hub.leave(cancel=self.stage is Stage.QUEUED)
        self._answer_all()

    def on_hello(self) -> None:
        if self.stage is Stage.QUEUED:
            self.stage = Stage.STARTING
            options = self._notebook.next_kernel()
            self.link.tell("start", key=self._frontend.key, scheme=self._frontend.scheme, **options)
            self._owner.on_progress({"state": "running"})
            self._greet()

    def on_answer(self, number: int, answer: Json) -> None:
        self._waiting.pop(number, lambda _: None)(answer)

    def on_stopping(self) -> None:
        self.stage = Stage.STOPPING
        self._owner.on_stopping()

    def on_ended(self, save: Json | None = None, code: int | None = None) -> None:
        if self.stage is Stage.GONE:
            return
        self.stage, self.save, self._code, self._gone_at = Stage.GONE, save, code, time.monotonic()
        self._notebook.note_save(save or {})
        self._answer_all()
        self.hub.look_closely()
        if code == 0 or self._job.get("state") in ENDED:
            self._report_the_end()

    def _greet(self, _reply: Json | None = None) -> None:
        """Ask until the kernel's broadcasts arrive too, or a first cell's output could be lost."""
        if not self._hears_broadcasts:
            self._request(SHELL, "kernel_info_request", {}, self._greet)
            return
        for code in self._notebook.set_up:
            self._execute(code, lambda _: None)
        self.call("carry_on", self._notebook.cells, then=self._become_ready)  # the variables come back first

    def _become_ready(self, _result: None) -> None:
        if self.stage is Stage.STARTING:
            self.stage, self.has_been_ready = Stage.READY, True
            self._owner.on_ready()

    def _follow_renames(self) -> None:
        if (key := self._notebook.key()) != self._key:
            self._key = key
            self.link.tell("notebook", key=key)

    def _execute(self, code: str, then: Callable[[Json], None], **more: Any) -> None:
        unseen = {"silent": True, "store_history": False, "allow_stdin": False, "stop_on_error": False}
        self._request(SHELL, "execute_request", {"code": code, **unseen, **more}, then)

    def _request(self, channel: bytes, kind: str, content: Json, then: Callable[[Json], None]) -> None:
        request = self._frontend.compose(channel, kind, content)
        self._waiting[request.id] = then
        self.link.send(channel, request.frames)

    def _receive(self, channel: bytes, frames: Frames) -> None:
        message = Message(channel, frames)
        if message.kind == "iopub_welcome":
            return
        self._hears_broadcasts |= channel == IOPUB
        if channel != IOPUB and self._frontend.is_for_us(message):
            self._waiting.pop(message.parent["msg_id"], lambda _: None)(message.content)
        else:
            self._owner.on_output(message)

    def _answer_all(self) -> None:
        waiting, self._waiting = self._waiting, {}
        for number, then in waiting.items():
            if isinstance(number, int):
                then(self.save or {"key": self._notebook.key(), "error": "its GPU kernel ended"})

    def _on_job(self, job: Job) -> None:
        if self._is_closed:
            return
        self._job = job
        if job["state"] in ENDED:
            self.link.has_peer()  # for the host's last words
            self.on_ended()
            self._report_the_end()
        elif self.stage is Stage.QUEUED:
            self._owner.on_progress(job)

    def _report_the_end(self) -> None:
        if not self._is_closed:
            self.close()
            self._owner.on_lost(_describe_end(self._job, self._code, self.save, self.has_been_ready))


def _describe_end(job: Job, code: int | None, save: Json | None, has_been_ready: bool) -> str:
    why = job.get("message") if job.get("state") in ENDED else None
    if not has_been_ready:
        return "\n".join([f"The GPU kernel did not start. {why or ''}".strip(), *job.get("last_lines", [])])
    if code == 0:
        return "The GPU kernel exited, and its variables went with it."
    if code and job.get("reason") != "out_of_memory":
        is_a_signal = code - 128 in set(signal.Signals)
        why = (
            f"It was killed by {signal.Signals(code - 128).name}." if is_a_signal else f"Its code was {code}."
        )
    words = ["The GPU kernel ended.", why or "Its job was stopped, or could no longer be reached."]
    if not save or not save["key"]:
        words.append("What changed since its variables were last saved is lost.")
    elif "error" in save:
        words.append(f"Its variables were not saved ({save['error']}), so only an earlier save comes back.")
    else:
        but = f", except {', '.join(save['unsaved'])}" if save["unsaved"] else ""
        words.append(f"Its variables were saved{but}.")
    if code and job.get("id"):
        words.append(f"For its log, run: devpodctl logs {job['id']}")
    return " ".join(words)
