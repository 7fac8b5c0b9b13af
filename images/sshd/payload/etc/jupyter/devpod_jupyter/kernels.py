"""Following what kernels run, with a browser or without.

Jupyter's own `execution_state` will not do: a tab that reconnects sets it to idle in the middle of a cell.
"""

import json

import zmq
from tornado.ioloop import PeriodicCallback

from .marks import RUN, mark

TICK_MILLISECONDS = 1000
RECONNECT_MILLISECONDS = 10
# Cells and widgets' callbacks. A tab sends the other requests by itself.
WORK = {"execute_request", "comm_msg"}


class KernelWatch:
    def __init__(self, kernel):
        self._kernel = kernel
        self._running = {}
        self._stream = _subscribe(kernel)
        self._stream.on_recv(self._note)
        self._timer = PeriodicCallback(self._tick, TICK_MILLISECONDS)
        self._timer.start()

    def close(self):
        self._timer.stop()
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

    def _tick(self):
        # A kernel that died in a cell never said that it was done.
        if any(process == self._process() for _, process in self._running.values()):
            mark("kernel")


def _subscribe(kernel):
    """The kernel is not listening yet. At ZeroMQ's usual 100 to 200 ms between tries, a first cell can go unseen."""
    context = kernel.context
    usual = dict(context.sockopts)
    context.setsockopt(zmq.RECONNECT_IVL, RECONNECT_MILLISECONDS)
    try:
        return kernel.connect_iopub()
    finally:
        context.sockopts = usual


def watch_kernels(manager):
    watches = {}
    start, stop = manager.start_watching_activity, manager.stop_watching_activity

    def forget(kernel_id):
        if kernel_id in watches:
            watches.pop(kernel_id).close()

    def start_watching(kernel_id):
        forget(kernel_id)
        start(kernel_id)
        try:
            watches[kernel_id] = KernelWatch(manager.get_kernel(kernel_id))
        except Exception:
            manager.log.exception("devpod cannot follow this kernel, so the pod is never taken for idle")
            (RUN / "jupyter-unwatched").touch()

    def stop_watching(kernel_id):
        forget(kernel_id)
        stop(kernel_id)

    manager.start_watching_activity, manager.stop_watching_activity = start_watching, stop_watching
