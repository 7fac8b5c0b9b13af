"""Plays a workload against a scheduler, from one event to the next. People behave alike under each."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Protocol

from bench.queue.workload import HOUR, MINUTE, Task

NEVER = float("inf")
# To rebuild what was in memory, after a cull or the end of a lease.
_CATCHING_UP = 10 * MINUTE
_LEASE_WARNING = 30 * MINUTE
_GRACE = 30


@dataclass(eq=False)
class Request:
    """One pod or job of a task, which makes another each time that it was stopped with work left."""

    id: str
    task: Task
    made: int
    done: int = 0
    """How far into the task it begins."""
    promised: float = NEVER
    """The first start that its owner was shown as the latest. The next three were shown with it."""
    likely: float = NEVER
    likely_from: float = NEVER
    likely_until: float = NEVER
    started: int = 0
    stopped: int = 0
    ended: int = 0
    """After the grace period, if it did not stop by itself."""
    was_culled: bool = False
    was_cut_short: bool = False

    @property
    def wait(self) -> int:
        return self.started - self.made

    @property
    def _origin(self) -> int:
        return self.started + self.task.starting_up + (_CATCHING_UP if self.done else 0) - self.done

    @property
    def own_end(self) -> int:
        return self._origin + self.task.length

    def work(self) -> list[tuple[int, int]]:
        """The stretches in which it is used, from its start on, if nothing stops it."""
        left = (each for each in self.task.work if each[1] > self.done)
        return [(self._origin + max(begin, self.done), self._origin + end) for begin, end in left]

    def pauses(self) -> Iterator[tuple[int, int]]:
        work = self.work()
        return zip((end for _, end in work), (*(begin for begin, _ in work[1:]), self.own_end), strict=True)

    def sequel(self, key: str) -> "Request | None":
        back = next((max(begin, self.stopped) for begin, end in self.work() if end > self.stopped), None)
        return None if back is None else Request(key, self.task, back, back - self._origin)


class Scheduler(Protocol):
    """What a replay asks of a queue."""

    def submit(self, request: Request) -> None: ...

    def admit(self, now: int) -> list[Request]:
        """Start what can start now, and return it."""

    def next_pass(self, now: int) -> float:
        """Return when to call `admit` again, if nothing comes or goes before."""

    def lease_end(self, request: Request) -> float: ...

    def cull_time(self, request: Request) -> float: ...

    def extend(self, request: Request, by: int, now: int) -> bool: ...

    def release(self, request: Request, now: int) -> None: ...


class Replay:
    """One workload's run against one scheduler."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._events: list[tuple[int, int, Callable[[int], None]]] = []
        self._numbers = count()
        self._requests: list[Request] = []
        self._unfinished: set[str] = set()

    def play(self, tasks: Sequence[Task]) -> list[Request]:
        """Run until all is done, so that no wait is left out."""
        for task in tasks:
            self._make(Request(self._new_id(), task, task.arrives))
        next_pass = NEVER
        while self._events or next_pass < NEVER:
            now = int(min(self._events[0][0] if self._events else NEVER, next_pass))
            while self._events and self._events[0][0] == now:
                heapq.heappop(self._events)[2](now)
            for request in self._scheduler.admit(now):
                request.started = now
                self._follow(request, self._scheduler.cull_time(request))
            next_pass = self._scheduler.next_pass(now)
        if self._unfinished:
            raise RuntimeError(f"These requests never ran: {sorted(self._unfinished)}")
        return self._requests

    def _new_id(self) -> str:
        return f"r{next(self._numbers)}"

    def _at(self, moment: float, happening: Callable[[int], None]) -> None:
        heapq.heappush(self._events, (int(moment), next(self._numbers), happening))

    def _make(self, request: Request) -> None:
        self._requests.append(request)
        self._unfinished.add(request.id)
        self._at(request.made, lambda _: self._scheduler.submit(request))

    def _follow(self, request: Request, culled: float, *, may_extend: bool = True) -> None:
        lease_end = self._scheduler.lease_end(request)
        stopped, warned = min(culled, lease_end), lease_end - _LEASE_WARNING
        is_wanted = any(begin < lease_end < end + _LEASE_WARNING for begin, end in request.work())
        has_work_left = request.work()[-1][1] > lease_end
        if request.own_end <= stopped:
            request.stopped = request.own_end
            self._at(request.own_end, partial(self._end, request))
        elif may_extend and lease_end < culled and is_wanted and has_work_left:
            self._at(warned, partial(self._extend, request, culled))
        else:
            request.stopped, request.was_culled = int(stopped), culled < lease_end
            request.was_cut_short = has_work_left and not may_extend
            self._at(stopped + _GRACE, partial(self._end, request))
            if sequel := request.sequel(self._new_id()):
                self._make(sequel)

    def _extend(self, request: Request, culled: float, now: int) -> None:
        by = max(4 * HOUR, (now - request.started) // 2)
        self._follow(request, culled, may_extend=self._scheduler.extend(request, by, now))

    def _end(self, request: Request, now: int) -> None:
        request.ended = now
        self._unfinished.remove(request.id)
        self._scheduler.release(request, now)
