"""A GPU kernel as JupyterLab and editors see it. It stays in the dev pod while real kernels come and go."""

import contextlib
import json
import os
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path

import zmq

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.marks import mark
from devpod_spawner.agent.gpu_kernels import offline
from devpod_spawner.agent.gpu_kernels.cells import Cells
from devpod_spawner.agent.gpu_kernels.hub_job import Job, describe_wait
from devpod_spawner.agent.gpu_kernels.link import CONTROL, IOPUB, SHELL, STDIN, Endpoint
from devpod_spawner.agent.gpu_kernels.loop import Loop
from devpod_spawner.agent.gpu_kernels.notebook import Notebook
from devpod_spawner.agent.gpu_kernels.protocol import Frontend, Json, Message, error
from devpod_spawner.agent.gpu_kernels.release import Release
from devpod_spawner.agent.gpu_kernels.remote import Remote, Stage
from devpod_spawner.agent.gpu_kernels.status import KeptNotice, StatusFile, answer_the_init
from devpod_spawner.agent.jupyter.gpu_kernel_specs import Offer

# Jupyter gives a kernel 2.5 s to end, and then signals it.
CANCEL_SECONDS = 2
RELEASED = "Its variables are saved, and the next cell takes a GPU again."


class Relay:
    """Takes a GPU for a cell, passes messages on while it has one, and answers all else by itself."""

    def __init__(
        self, offer: Offer, connection_file: str, command: list[str], variables: dict[str, str]
    ) -> None:
        self._offer, self._command, self._parent = offer, command, os.getppid()
        kernel_id = Path(connection_file).stem.removeprefix("kernel-")
        self._loop, self._notebook = (
            Loop(),
            Notebook(kernel_id, variables, offer.runs.command if offer.runs else None),
        )
        self._loop.on_signal(signal.SIGINT, self._interrupt)
        self._loop.on_signal(signal.SIGTERM, self._exit)
        self._frontend = Frontend(
            self._loop, json.loads(Path(connection_file).read_bytes()), self._on_request
        )
        self._cells = Cells(self._frontend, self._notebook)
        self._status = StatusFile(kernel_id, connection_file, offer.title)
        self._handover = paths.GPU_KERNELS / f"{kernel_id}.{offer.name}.handover"
        self._remote: Remote | None = None
        self._last_remote: Remote | None = None
        self._callbacks: set[str] = set()  # the widgets' messages that are being handled
        self._message: str | None = None
        self._untold: str | None = None
        self._notice = KeptNotice()
        self._was_used = self._is_pod_stopping = False

    def run(self) -> int:
        answer_the_init(self._loop, self._on_the_inits_request)
        with contextlib.suppress(OSError, ValueError):
            job, *endpoint = json.loads(self._handover.read_bytes())
            self._handover.unlink()
            try:
                self._begin(Endpoint(*endpoint), job)
            except zmq.ZMQError:  # its port is taken, so that job gives up
                self._remote = None
        try:
            return self._loop.run(self._tick)
        finally:
            self._status.remove()
            self._notice.remove()
            if self._last_remote:
                self._last_remote.hub.join(CANCEL_SECONDS)

    @property
    def _stage(self) -> Stage | None:
        return self._remote.stage if self._remote else None

    # From JupyterLab or an editor

    def _on_request(self, request: Message) -> None:
        if request.kind == "shutdown_request":
            self._shut_down(request)
        elif request.kind == "interrupt_request":
            self._interrupt()
            self._answer(request, {"status": "ok"})
        elif request.kind == "kernel_info_request":
            self._answer(request, offline.kernel_info(self._offer.title))
        elif request.channel == CONTROL:
            self._answer(request, error("NotSupported", "A GPU kernel has no debugger and no subshells."))
        elif self._stage is Stage.READY:
            self._pass_on(request)
        elif request.is_cell:
            self._hold(request)
        elif request.channel != STDIN:
            self._answer_offline(request)

    def _pass_on(self, request: Message) -> None:
        assert self._remote
        self._remote.link.send(request.channel, request.frames)
        if request.channel == SHELL and request.kind.endswith("_request"):
            self._cells.sent[request.id] = request
        if request.kind == "comm_close":
            self._release.widgets.note(request)
        if request.is_cell:
            self._cells.last = request
        # A page that loads asks for its widgets' state, which is no use of the kernel.
        if request.is_cell or request.content.get("comm_id") in self._release.widgets.open:
            self._note_use()

    def _hold(self, cell: Message) -> None:
        if self._is_pod_stopping:
            self._cells.fail([cell], error("PodStopping", "This dev pod is stopping."))
            return
        self._cells.hold(cell)
        if not self._remote:
            self._submit()
        self._cells.show(self._message or f"Asking for {self._offer.title}.")

    def _answer_offline(self, request: Message) -> None:
        notebook, content = self._notebook, request.content
        if request.kind in offline.READS_THE_CODE:
            read = partial(
                offline.read_the_code, request, [*notebook.cells], notebook.last_save.get("saved", [])
            )
            self._loop.in_thread(read, partial(self._answer, request))
        elif request.kind == "execute_request":
            is_accepted = not notebook.cells or not content["code"].strip()
            if not notebook.cells:
                notebook.note_set_up(content["code"])
            reply = (
                {"status": "ok", "payload": [], "user_expressions": {}} if is_accepted else offline.NO_KERNEL
            )
            self._answer(request, reply | {"execution_count": len(notebook.cells)})
        else:
            if request.kind == "comm_open":  # as a kernel does that has no such target
                self._frontend.publish("comm_close", {"comm_id": content.get("comm_id"), "data": {}}, request)
            self._answer(request, offline.answer(request))

    def _answer(self, request: Message, content: Json) -> None:
        self._frontend.answer(request, content)
        if cell := self._cells.current():  # or the answer's "idle" would be the last word
            self._frontend.set_status("busy", cell)

    def _interrupt(self) -> None:
        if self._remote and self._stage is Stage.READY:
            self._remote.link.tell("signal")
        elif self._cells.held:
            self._cells.fail(self._cells.take_held(), error("KeyboardInterrupt", "The cell has not run."))
            if self._remote and self._stage is Stage.QUEUED:
                self._remote.close()
                self._remote = self._message = None

    def _shut_down(self, request: Message) -> None:
        """A restart keeps the job for the next relay, so that it does not cost the place in the queue."""
        restarts = bool(request.content.get("restart"))
        if not self._is_pod_stopping and (restarts or self._notebook.has_run):
            self._notebook.dismiss()
        if (remote := self._remote) and remote.stage in (Stage.STARTING, Stage.READY):
            if stays := restarts and bool(remote.hub.id):
                with contextlib.suppress(OSError):
                    replace_file(self._handover, json.dumps([remote.hub.id, *remote.endpoint]))
            self._remote = None
            remote.end(stay=stays)
        self._frontend.answer(request, {"status": "ok", "restart": restarts})
        self._exit()

    def _exit(self) -> None:
        if self._remote:
            self._remote.close()
        self._loop.exit_code = 0

    # The job

    def _submit(self) -> None:
        request = {
            "purpose": "kernel",
            "gpu": self._offer.gpu,
            "command": self._command,
            "name": Path(self._notebook.key()).name,
        }
        with contextlib.suppress(OSError):
            request["workdir"] = os.getcwd()
        self._begin(Endpoint.new(), request)

    def _begin(self, endpoint: Endpoint, request: Job | str) -> None:
        remote = Remote(self._loop, self._frontend, self._notebook, self)
        remote.begin(endpoint, request)
        self._remote = self._last_remote = remote
        self._message = None
        self._release = Release(remote, self._offer.release_after, self._on_saved, self._on_kept)

    def on_progress(self, job: Job) -> None:
        self._message = describe_wait(job, self._offer.title)
        self._cells.show(self._message)

    def on_ready(self) -> None:
        self._note_use()
        for cell in self._cells.take_held():
            if self._untold:
                self._frontend.warn(self._untold, cell)
            self._untold = None
            self._pass_on(cell)

    def on_output(self, message: Message) -> None:
        if message.kind in ("comm_open", "comm_close"):
            self._release.widgets.note(message)
        if self._frontend.is_for_us(message):
            # A background thread's output goes to the latest request, which the user never made.
            if message.kind in ("stream", "display_data") and self._cells.last:
                self._frontend.publish(message.kind, message.content, self._cells.last)
            if message.kind in ("stream", "display_data", "status", "error"):
                return
        self._frontend.send(message)
        if message.channel == SHELL:
            if (request := self._cells.note_reply(message)) and request.is_cell:
                self._note_use()
        elif (
            message.channel == IOPUB
            and message.kind == "status"
            and message.parent.get("msg_type") == "comm_msg"
        ):
            is_busy = message.content["execution_state"] == "busy"
            (self._callbacks.add if is_busy else self._callbacks.discard)(message.parent["msg_id"])

    def on_stopping(self) -> None:
        self._message = "The last GPU kernel is being stopped."
        for cell in self._cells.running()[:1]:
            self._frontend.warn(
                "The GPU kernel is being stopped. This cell is interrupted for the save.", cell
            )

    def on_lost(self, why: str) -> None:
        cells, never_ran = self._cells, not self._remote or not self._remote.has_been_ready
        if running := cells.running():
            self._notebook.note_cell(len(self._notebook.cells) + 1, running[0].content["code"])
        self._forget_the_kernel(why)
        if failed := running + (cells.take_held() if running or never_ran else []):
            cells.fail(failed, error("GpuKernelError", why))
        elif not never_ran:
            self._untold = why
        for cell in cells.take_held():
            self._hold(cell)

    def _on_saved(self, answer: Json) -> None:
        if (remote := self._remote) and remote.stage is Stage.READY:
            self._notebook.note_save(answer)
            self._forget_the_kernel(RELEASED)
            remote.end()

    def _on_kept(self, reason: str) -> None:
        if self._stage is not Stage.READY:
            return
        self._message = f"It keeps its GPU, since {reason}."
        name = Path(self._notebook.key()).name
        self._notice.show(f"{name} is idle, but keeps {self._offer.title}, since {reason}.")

    def _forget_the_kernel(self, message: str) -> None:
        unanswered = [each for each in self._cells.sent.values() if not each.is_cell]
        self._remote, self._message, self._cells.sent, self._callbacks = None, message, {}, set()
        self._notice.remove()
        for request in unanswered:
            self._answer_offline(request)
        for widget in self._release.widgets.open:  # or it would look as if it still worked
            self._frontend.publish("comm_close", {"comm_id": widget, "data": {}}, self._cells.last)

    def _note_use(self) -> None:
        self._was_used, self._message = True, None
        self._release.note_use()

    def _on_the_inits_request(self, request: Json, then: Callable[[Json], None]) -> None:
        self._is_pod_stopping |= request["do"] == "final"
        if self._remote and self._stage in (Stage.READY, Stage.STOPPING):
            self._remote.ask(request, then)
        elif self._remote and self._remote.save:
            then(self._remote.save)
        else:
            then(dict(self._notebook.last_save))

    def _tick(self) -> None:
        if "JPY_PARENT_PID" in os.environ and os.getppid() != self._parent:
            self._exit()
            return
        if self._remote:
            self._remote.tick()
        is_busy = bool(self._cells.current() or self._callbacks)
        for what in ["kernel"] * is_busy + ["cell"] * self._was_used:
            mark(what)  # Jupyter does not follow an editor's kernels
            if self._remote:
                self._remote.link.tell("mark", what=what)
        self._was_used = False
        if self._stage is Stage.READY:
            if is_busy:
                self._release.note_use()
            elif not self._cells.sent:
                self._release.attempt_if_due()
        state = "released" if not self._remote else "waiting" if self._stage is Stage.QUEUED else "holding"
        self._status.write(state, self._message, self._remote.hub.id if self._remote else None)
