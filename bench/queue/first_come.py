"""The peer: first come, first served, on the fullest node that fits, with no leases and no culling."""

from bench.queue.cluster import GPUS_PER_NODE
from bench.queue.replay import NEVER, Request


class FirstCome:
    """Starts requests in their order. If later ones `may_pass`, it is much as kube-scheduler would be with gangs."""

    def __init__(self, nodes: int, *, may_pass: bool) -> None:
        self._free, self._may_pass = [GPUS_PER_NODE] * nodes, may_pass
        self._waiting: list[Request] = []
        self._nodes: dict[Request, list[int]] = {}

    def submit(self, request: Request) -> None:
        self._waiting.append(request)

    def admit(self, now: int) -> list[Request]:
        started, too_large = [], NEVER
        for request in self._waiting:
            if request.task.gpus >= too_large:
                continue
            if self._place(request):
                started.append(request)
            elif self._may_pass:
                too_large = request.task.gpus
            else:
                break
        self._waiting = [request for request in self._waiting if request not in self._nodes]
        return started

    def _place(self, request: Request) -> bool:
        gpus = min(request.task.gpus, GPUS_PER_NODE)
        count = request.task.gpus // gpus
        fitting = sorted((free, node) for node, free in enumerate(self._free) if free >= gpus)
        if len(fitting) < count:
            return False
        self._nodes[request] = [node for _, node in fitting[:count]]
        for node in self._nodes[request]:
            self._free[node] -= gpus
        return True

    def release(self, request: Request, now: int) -> None:
        for node in self._nodes.pop(request):
            self._free[node] += min(request.task.gpus, GPUS_PER_NODE)

    def next_pass(self, now: int) -> float:
        return NEVER

    def lease_end(self, request: Request) -> float:
        return NEVER

    def cull_time(self, request: Request) -> float:
        return NEVER

    def extend(self, request: Request, by: int, now: int) -> bool:
        return True
