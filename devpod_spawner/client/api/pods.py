"""Dev pods, and what is on offer for them."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any

from .. import formats, times
from ..errors import DevPodError
from ..models import Gpu, Image, ImagePolicy, Pod
from ..names import DEFAULT_POD, command_for, this_pod
from ..records import Records
from ..ssh import tickets
from ..text import say, stay_quiet
from ..times import Duration, When
from ..transport.hub import route
from .base import Calls, given, with_query

_MOST_TRIES = 3


class PodCalls(Calls):
    """The methods of `Client` for dev pods."""

    def gpus(
        self, *, image: str | None = None, disk: str | None = None, profile: str | None = None
    ) -> Records[Gpu]:
        """The GPU types that you may use, and how many are free to a pod with that image, disk and profile."""
        return self._list(Gpu, "gpus", image=image, disk=disk, profile=profile)

    def images(self) -> Records[Image]:
        """The images that you may use."""
        return self._list(Image, "images")

    def image_policy(self) -> ImagePolicy:
        """Whether `image` may also be one that is not on the list."""
        return self._read(ImagePolicy, "images/policy")

    def pods(self) -> Records[Pod]:
        """Your pods, stopped ones too."""
        return self._list(Pod, "pods")

    def pod(self, name: str = DEFAULT_POD) -> Pod:
        """One pod, as it is now."""
        return self._read(Pod, route("pods", name))

    def up(
        self,
        name: str = DEFAULT_POD,
        *,
        gpu: str | None = None,
        nodes: int | None = None,
        cpu: str | float | None = None,
        memory: str | None = None,
        image: str | None = None,
        duration: Duration | None = None,
        profile: str | None = None,
        profile_options: Mapping[str, str] | None = None,
        at: When = None,
        priority: str | None = None,
        profiling: bool = False,
        disk: str | None = None,
        persist: bool = True,
        again: bool = False,
        wait: bool = True,
        on_progress: Callable[[Pod], None] = stay_quiet,
    ) -> Pod:
        """Start a pod, such as `up(gpu="h100:2", duration="8h")`. A choice left out is as last time.

        With `nodes`, it has those GPUs on each of that many nodes, under one lease.
        `cpu` and `memory` take the place of the GPUs' share.
        `profiling` allows ncu, nsys and rocprof, for this start only.
        So are `disk`, a named workspace, and `persist=False`, a scratch one that is lost when the pod stops.
        `again` takes all that is left out from the last start: those, the lease and a cancelled booking too.
        One that does not fit waits in the queue. `at` books it, and returns at once. A pod that is already
        up or waiting with these choices is left as it is.
        """
        body = _request(
            name,
            at,
            gpu=gpu,
            nodes=nodes,
            cpu=None if cpu is None else str(cpu),
            memory=memory,
            image=image,
            duration=duration,
            profile=profile,
            profile_options=profile_options and dict(profile_options),
            priority=priority,
            profiling=profiling or None,
            disk=disk,
            persist=None if persist else False,
            again=again or None,
        )
        pod = self._start_or_join(body, on_progress)
        if wait and not ((at or (again and "at" in (pod.request or ()))) and pod.state == "queued"):
            pod = self._watch(
                pod, route("pods", pod.name), lambda pod: pod.active and pod.state != "running", on_progress
            )
        if not pod.active:
            raise tickets.failed_start(name, pod.json)
        return pod

    def _start_or_join(self, body: dict[str, Any], on_progress: Callable[[Pod], None]) -> Pod:
        """Start the pod, or return the same one if another `up` got there first, also during a stop."""
        for _ in range(_MOST_TRIES - 1):
            try:
                return self._result(Pod, self._hub.call("POST", "pods", body))
            except DevPodError as error:
                if error.reason not in ("pod_exists", "pod_stopping"):
                    raise
            pod = self._watch(self.pod(body["name"]), route("pods", body["name"]), _is_stopping, on_progress)
            if pod.active and _matches_request(pod, body):
                return pod
            if pod.active:
                raise _already_up(pod)
        return self._result(Pod, self._hub.call("POST", "pods", body))

    def up_manifests(
        self,
        name: str = DEFAULT_POD,
        *,
        gpu: str | None = None,
        nodes: int | None = None,
        cpu: str | float | None = None,
        memory: str | None = None,
        image: str | None = None,
        duration: Duration | None = None,
        profile: str | None = None,
        profile_options: Mapping[str, str] | None = None,
        at: When = None,
        priority: str | None = None,
        profiling: bool = False,
        disk: str | None = None,
        persist: bool = True,
        again: bool = False,
    ) -> list[dict[str, Any]]:
        """The Kubernetes objects that `up` would create, with secrets masked. Changes nothing."""
        body = _request(
            name,
            at,
            gpu=gpu,
            nodes=nodes,
            cpu=None if cpu is None else str(cpu),
            memory=memory,
            image=image,
            duration=duration,
            profile=profile,
            profile_options=profile_options and dict(profile_options),
            priority=priority,
            profiling=profiling or None,
            disk=disk,
            persist=None if persist else False,
            again=again or None,
        )
        answer = self._hub.call("POST", "pods", body | {"dry_run": True})
        for warning in answer["warnings"]:
            say(f"Note: {formats.with_local_times(warning)}")
        return list(answer["manifests"])

    def down(
        self,
        name: str = DEFAULT_POD,
        *,
        wait: bool = True,
        on_loss: Callable[[str], None] = say,
        if_waiting: bool = False,
    ) -> Pod:
        """Stop a pod, or cancel its start, its wait or its booking. Disks are kept.

        If a scratch workspace or a booking would be lost, `on_loss` is told first, and may raise to prevent it.
        With `if_waiting`, a pod that has left the queue and started is left running, and that is an error.
        """
        before = self.pod(name)
        if before.lost_by_stopping:
            on_loss(before.lost_by_stopping)
        # Whoever has agreed to lose a booking has not agreed to end the pod that it has become meanwhile.
        if_waiting = if_waiting or bool(before.queue and before.lost_by_stopping)
        query: dict[str, object] = {"if_waiting": "true" if if_waiting else None}
        pod = self._result(Pod, self._hub.call("DELETE", with_query(route("pods", name), query)))
        return self._watch(pod, route("pods", pod.name), lambda pod: wait and _is_stopping(pod))

    def remove_pod(self, name: str) -> None:
        """Forget a named pod that has stopped, with its last choices. Disks are kept."""
        self._hub.call("POST", route("pods", name, "remove"), {})

    def extend(self, name: str = DEFAULT_POD, *, by: Duration) -> Pod:
        """Move a pod's end later, such as `extend(by="2h")`."""
        return self._result(Pod, self._hub.call("POST", route("pods", name, "extend"), given(by=by)))

    def keep(self, name: str | None = None) -> Pod:
        """Start a pod's idle time again from zero. In a pod, `name` defaults to that pod."""
        return self._result(Pod, self._hub.call("POST", route("pods", name or this_pod(), "keep"), {}))


def _request(name: str, at: When, **choices: object) -> dict[str, Any]:
    return given(name=name, at=None if at is None else times.start_time(at), **choices)


def _is_stopping(pod: Pod) -> bool:
    return pod.stage == "stopping"


def _matches_request(pod: Pod, body: dict[str, Any]) -> bool:
    if any(
        body[name] != (pod.request or {}).get(name)
        for name in body.keys() & {"cpu", "memory", "duration", "profile", "priority"}
    ):
        return False
    for name, choice in (body.get("profile_options") or {}).items():
        if choice not in ((pod.request or {}).get(key) for key in (name, f"{name}--unlisted-choice")):
            return False
    if "duration" in body and pod.state == "running":  # a part of that lease has gone
        return False
    if "at" in body and datetime.fromisoformat(body["at"]) != (pod.queue and pod.queue.booked_for):
        return False
    nodes = body.get("nodes", 1 if "gpu" in body else pod.nodes)  # as the hub reads it
    if nodes != pod.nodes or (body.get("profiling") and not pod.profiling):
        return False
    if body.get("disk", pod.disk) != pod.disk or body.get("persist", pod.persist) != pod.persist:
        return False
    return _has_image(pod, body.get("image")) and _has_gpu(pod, body.get("gpu"))


def _has_image(pod: Pod, image: str | None) -> bool:
    """Compare the pod's image with a short name. The hub writes an unlisted image in full."""
    registries, tags = ("", "docker.io/", "docker.io/library/"), ("", ":latest")
    return image is None or pod.image in [f"{host}{image}{tag}" for host in registries for tag in tags]


def _has_gpu(pod: Pod, gpu: str | None) -> bool:
    if gpu is None:
        return True
    choices = [each.partition(":") for each in gpu.lower().replace(" ", "").split(",")]
    has = (str(pod.gpu_type).lower(), str(pod.gpus)) if pod.gpus else ("cpu", "1")
    return has in [(kind, count or choices[-1][2] or "1") for kind, _, count in choices]


def _already_up(pod: Pod) -> DevPodError:
    has, down = formats.gpu_choice(pod.gpu_type, pod.gpus, pod.nodes), command_for("down", pod.name)
    has += f" and {pod.workspace}" if pod.workspace else ""
    if pod.queue:
        lines = [
            f"Pod {pod.name} is already waiting, for {has}. {pod.queue.outlook()}",
            f"  To change it, cancel it first:  {down}",
            "  To start another:               devpodctl up NAME",
        ]
    else:
        lines = [
            f"Pod {pod.name} is already {pod.state}, with {has}.",
            f"  To change its size:           {command_for('resize', pod.name)} --gpu TYPE:COUNT",
            f"  To change it, stop it first:  {down}",
            f"  To give it more time:         {command_for('extend', pod.name)} --by 2h",
            "  To start another:             devpodctl up NAME",
        ]
    return DevPodError("\n".join(lines), "pod_exists")
