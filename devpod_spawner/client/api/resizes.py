"""Changing a running dev pod's size."""

import os
from collections.abc import Callable, Iterable

from ..errors import DevPodError
from ..models import Pod, Program, Resize
from ..names import this_pod
from ..text import stay_quiet
from ..times import Duration
from ..transport.hub import route
from .base import Calls, given


class ResizeCalls(Calls):
    """The methods of `Client` for resizes. In a pod, `name` defaults to that pod."""

    def resize(
        self,
        name: str | None = None,
        *,
        gpu: str | None = None,
        cpu: str | float | None = None,
        memory: str | None = None,
        duration: Duration | None = None,
        end: Iterable[Program] = (),
        wait: bool = True,
        on_progress: Callable[[Pod], None] = stay_quiet,
    ) -> Pod:
        """Restart a pod at another size, such as `resize(gpu="h100:4")`. It works on until its turn.

        It waits for busy programs, but for those in `end`, which `resize_preview` lists. With no size, it
        takes up the resize that waits. A pod that resizes itself gets its answer at once.
        """
        name = name or this_pod()
        body = _request(gpu, cpu, memory, duration) | given(end=[each.id for each in end] or None)
        if body or not _is_resizing(self._read(Pod, route("pods", name))):
            self._hub.call("POST", route("pods", name, "resize"), body)
        pod = self._read(Pod, route("pods", name))
        # A cell that waited here would keep its own kernel busy, and so hold the resize up for ever.
        if not wait or os.environ.get("DEVPOD_POD") == name:
            return pod
        pod = self._watch(pod, route("pods", name), _is_changing, on_progress)
        if pod.resize and pod.resize.state == "failed":
            raise DevPodError(pod.resize.message, "resize_failed")
        if pod.resize is None:
            why = "" if pod.state == "running" else f" The pod is {pod.state}. {pod.message or ''}"
            raise DevPodError(f"The resize of pod {name} was called off.{why}".strip(), "cancelled")
        return pod

    def resize_preview(
        self,
        name: str | None = None,
        *,
        gpu: str | None = None,
        cpu: str | float | None = None,
        memory: str | None = None,
        duration: Duration | None = None,
    ) -> Resize:
        """When `resize` would happen, and which programs would end. Changes nothing."""
        body = _request(gpu, cpu, memory, duration) | {"dry_run": True}
        return self._result(Resize, self._hub.call("POST", route("pods", name or this_pod(), "resize"), body))

    def cancel_resize(self, name: str | None = None) -> Pod:
        """Call off a resize that has not stopped the pod yet."""
        return self._result(Pod, self._hub.call("DELETE", route("pods", name or this_pod(), "resize")))


def _request(
    gpu: str | None, cpu: str | float | None, memory: str | None, duration: Duration | None
) -> dict[str, object]:
    return given(gpu=gpu, cpu=None if cpu is None else str(cpu), memory=memory, duration=duration)


def _is_resizing(pod: Pod) -> bool:
    return pod.resize is not None and pod.resize.active


def _is_changing(pod: Pod) -> bool:
    """Whether the new pod, or after a failure the old size, has yet to run."""
    if _is_resizing(pod):
        return True
    is_kept_waiting = pod.state == "queued" and pod.reason != "its_turn"
    return pod.resize is not None and (pod.state != "running" or bool(pod.stage)) and not is_kept_waiting
