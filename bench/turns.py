"""From a GPU being freed to the waiting user's JupyterLab, on a node that lacks the image."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from bench.changes import Change
from bench.figures import Figure, Spread, interleaved, ratio
from bench.jobs.handoff import ask, frees
from bench.setting import Setting
from bench.starts.sides import OURS, STOCK, Side, open_sides
from bench.stock import shared_image
from devpod_spawner.core import names
from devpod_spawner.core.objects import condition, labels_of
from sandbox.errors import SandboxError
from tests.support.own_hub import extended_resource
from tests.support.registry import PushedImage

_IMAGE_BYTES, _BYTES_PER_SECOND = 10**9, 50 * 10**6


class _Turns:
    """Two hubs whose users wait in turn for the one GPU of a node, which a job holds."""

    def __init__(self, setting: Setting, stack: ExitStack) -> None:
        self._sandbox = sandbox = setting.sandbox
        resource = stack.enter_context(extended_resource(sandbox, {sandbox.nodes[0]: 1}))
        only_one = {"resource": resource, "cpu_per_gpu": "100m", "memory_per_gpu": "2Gi"}
        self._base = shared_image(setting)  # stock's Jupyter finds its home only through this one's account
        hub, self._user, self.sides = open_sides(
            setting,
            stack,
            self._base,
            ours=f"c.DevPod.gpu_types = {{'gpu': {only_one}}}",
            stock=f"c.KubeSpawner.extra_resource_limits = {{{resource!r}: '1'}}",
        )
        self._holder = hub.user()
        self.head_starts: list[float] = []

    def ours(self) -> float:
        side = self.sides[OURS]
        with self._held() as (image, began, free):
            self._user.api.post("pods", json={"gpu": "gpu", "image": image}).raise_for_status()
            pulled = side.pods.first("the pull to end", began, partial(_is_a, "DELETED", "pull"))
            self.head_starts.append(pulled.at - began)
            freed = free()
            side.pods.first("the pod", began, partial(_is_a, "ADDED", "pod"))
            return _until_lab(side) - freed

    def stock(self) -> float:
        side = self.sides[STOCK]
        with self._held() as (image, began, free):
            side.ask(image)
            side.pods.first(
                "the pod to be pending", began, lambda each: condition(each.object, "PodScheduled")
            )
            freed = free()
            return _until_lab(side) - freed

    @contextmanager
    def _held(self) -> Iterator[tuple[str, float, Callable[[], float]]]:
        """Gives an image that the node lacks, the time, and a function that frees the GPU and says when it was."""
        pods, began = self.sides[OURS].pods, time.monotonic()
        release = ask(self._holder, "jobs", expected="starting")
        holder = pods.first("the holder", began, partial(_is_a, "ADDED", "job"))

        def free() -> float:
            release()
            return pods.first("the GPU to be freed", began, frees(holder)).at

        # A new layer each time, since a node keeps that of a removed image for a while.
        image = PushedImage(self._sandbox, size=_IMAGE_BYTES, base=self._base)
        with image.fault(bytes_per_second=_BYTES_PER_SECOND):
            yield image.name, time.monotonic(), free
        if image.bytes_pulled() < image.size:
            raise SandboxError(f"The node did not download {image.name}.")


def _is_a(change_kind: str, pod_kind: str, change: Change) -> bool:
    return change.kind == change_kind and labels_of(change.object).get(names.KIND) == pod_kind


def _until_lab(side: Side) -> float:
    side.await_ready()
    lab = side.open_lab()
    side.stop()
    return lab


def measure(setting: Setting) -> Iterator[Figure]:
    rounds = max(1, setting.rounds(9) // 3)  # each has two downloads of 20 s, and they vary little
    with ExitStack() as stack:
        turns = _Turns(setting, stack)
        taken = interleaved({OURS: turns.ours, STOCK: turns.stock}, rounds, warm_up=0)
        parts = {f"{side}, s": Spread.of(samples) for side, samples in taken.items()}
        parts["our pull during the wait, s"] = Spread.of(turns.head_starts)
    yield Figure("turn_ratio", ratio(taken[OURS], taken[STOCK]), at_most=0.25, parts=parts)
