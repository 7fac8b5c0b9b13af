"""Following what kernels run, with a browser or without.

Jupyter's own `execution_state` will not do: a tab that reconnects sets it to idle in the middle of a cell.
"""

import contextlib
import json

import zmq
from tornado.ioloop import PeriodicCallback

from .marks import BUSY_KERNELS, UNWATCHED, mark

KERNEL_ACTIONS = "https://events.jupyter.org/jupyter_server/kernel_actions/v1"
# Shorter than a kernel's start, since an image's own kernel manager may send no events.
TICK_MILLISECONDS = 250
RECONNECT_MILLISECONDS = 10
# Cells and widgets' callbacks. A tab sends the other requests by itself.
WORK = {"execute_request", "comm_msg"}


class KernelWatch:
    """Reads one kernel's broadcasts, and marks its cells and the time that it is busy."""

    def __init__(self, kernel):
        self._kernel = kernel
        self._running = {}
        self._stream = _subscribe(kernel)
        self._stream.on_recv(self._note)

    def close(self):
        self._stream.close()

    def _process(self):
        return getattr(getattr(self._kernel, "provisioner", None), "pid", None)

    def _note(self, frames):
        start = frames.index(b"<IDS|MSG>")
        header, parent, _, content = frames[start + 2 : start + 6]
        kind = json.loads(header)["msg_type"]
        if kind == "execute_input":  # not sent for the silent requests of extensions
            mark("cell")
        elif kind == "status" and (request := json.loads(parent)).get("msg_type") in WORK:
            if json.loads(content)["execution_state"] == "busy":
                # One at a time in each subshell, so the next request makes up for a lost "idle".
                self._running[request.get("subshell_id")] = request["msg_id"], self._process()
            elif self._running.get(request.get("subshell_id"), [None])[0] == request["msg_id"]:
                del self._running[request.get("subshell_id")]

    def mark_if_busy(self):
        """Returns the kernel's process id if it is."""
        # A kernel that died in a cell never said that it was done.
        if any(process == self._process() for _, process in self._running.values()):
            mark("kernel")
            return self._process()
        return None


def _subscribe(kernel):
    # The kernel is not listening yet. At ZeroMQ's usual 100 to 200 ms between tries, a first cell can go unseen.
    context = kernel.context
    usual = dict(context.sockopts)
    context.setsockopt(zmq.RECONNECT_IVL, RECONNECT_MILLISECONDS)
    try:
        return kernel.connect_iopub()
    finally:
        context.sockopts = usual


class KernelWatches:
    """Keeps a watch on each of the server's kernels."""

    def __init__(self, server):
        self._server = server
        self._watches = {}  # by kernel and port, which a restart may change
        self._has_failed = False
        self._busy = ""

    def update(self):
        if self._has_failed:
            return
        try:
            self._update(self._server.kernel_manager)
        except Exception:
            self._server.log.exception("devpod cannot follow the kernels, so the pod is never taken for idle")
            UNWATCHED.touch()
            self._has_failed = True

    def _update(self, manager):
        kernels = {
            (kernel, kernel.iopub_port) for kernel in map(manager.get_kernel, manager.list_kernel_ids())
        }
        for gone in self._watches.keys() - kernels:
            self._watches.pop(gone).close()
        for kernel, port in kernels - self._watches.keys():
            if port and kernel.has_kernel:  # a gateway's has no port, and one that is starting no process
                self._watches[kernel, port] = KernelWatch(kernel)
        busy = " ".join(str(pid) for watch in self._watches.values() if (pid := watch.mark_if_busy()))
        if busy != self._busy:
            with contextlib.suppress(OSError):
                BUSY_KERNELS.write_text(busy)
                self._busy = busy


def load(server):
    watches = KernelWatches(server)
    PeriodicCallback(watches.update, TICK_MILLISECONDS).start()
    with contextlib.suppress(AttributeError, ImportError, KeyError):  # an old Jupyter has no such events
        from jupyter_events import EventLogger

        async def on_action(logger: EventLogger, schema_id: str, data: dict) -> None:  # it checks these types
            watches.update()

        server.event_logger.add_listener(schema_id=KERNEL_ACTIONS, listener=on_action)
