"""The faults. Each is undone before it returns, and returns whether it took effect."""

import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from random import Random

from bench.chaos.lab import Lab
from bench.chaos.records import Journal, SeenPod
from sandbox.cluster import cgroups

# For a fault to meet something, such as a hub that is starting again.
_TIMEOUT_SECONDS = 90
_WATCHED = ("pods", "jobs", "persistentvolumeclaims", "nodes", "events")


class Faults:
    """Causes faults, with a method for each of `schedule.KINDS`."""

    def __init__(self, lab: Lab, journal: Journal) -> None:
        self._lab, self._hub, self._relay, self._journal = lab, lab.hub, lab.relay, journal

    def hub_killed(self, _: Random) -> bool:
        was_running = self._hub.is_running
        # As under Kubernetes, one that cannot open its database ends, and is started again.
        for _try in range(5):
            with suppress(AssertionError):
                self._hub.start()
                return bool(was_running)
        self._hub.start()
        return bool(was_running)

    def proxy_restarted(self, _: Random) -> bool:
        return bool(self._hub.restart_proxy())

    def api_server_restarted(self, _: Random) -> bool:
        with self._lab.sandbox.api_server_stopped():
            return _soon(lambda: not self._lab.witness.is_answered())

    def api_429(self, chance: Random) -> bool:
        return self._burst(429, chance)

    def api_500(self, chance: Random) -> bool:
        return self._burst(500, chance)

    def _burst(self, status: int, chance: Random) -> bool:
        before, self._relay.status = self._relay.hits[str(status)], status
        try:
            return _hold(lambda: self._relay.hits[str(status)] > before, chance.uniform(0.2, 1.2))
        finally:
            self._relay.status = None

    def watches_expired(self, _: Random) -> bool:
        before = self._relay.hits["expired"]

        def expire() -> bool:
            self._relay.expire_watches()
            time.sleep(0.05)
            return self._relay.hits["expired"] > before

        return _soon(expire)

    def watches_stalled(self, chance: Random) -> bool:
        """Stall some kinds' watches, so that the cache falls behind and nothing tells the hub."""
        before = self._relay.hits["held back"]
        self._relay.stalled = frozenset({chance.choice(("pods", "events")), *chance.sample(_WATCHED, 2)})
        try:
            return _hold(lambda: self._relay.hits["held back"] > before, chance.uniform(1, 3))
        finally:
            self._relay.stalled = frozenset()

    def node_lost(self, chance: Random) -> bool:
        sandbox, since = self._lab.sandbox, time.time()
        node = chance.choice(sandbox.nodes)
        with sandbox.node_lost(node):
            # Then long enough for the hub to give its jobs up.
            is_noticed = _hold(lambda: self._lab.witness.is_down(node), 4)
        self._journal.lost_nodes.append((node, since, time.time()))
        return is_noticed

    def pod_deleted(self, chance: Random) -> bool:
        def delete(pod: SeenPod) -> bool:
            if is_deleted := self._lab.witness.delete(pod, chance.choice((0, 5))):
                self._journal.deleted_by_hand[pod.uid] = self._relay.last_watched_pods()
            return is_deleted

        return self._on_a_pod(delete, chance)

    def sidecar_killed(self, chance: Random) -> bool:
        def kill(pod: SeenPod) -> bool:
            if not (pod.sidecar and pod.has_run):
                return False
            ours = (
                each for each in cgroups.find(self._lab.sandbox.embedded.layout) if pod.sidecar in each.name
            )
            with suppress(OSError, StopIteration):
                pids = (next(ours) / "cgroup.procs").read_text().split()
                for pid in pids:
                    with suppress(ProcessLookupError):
                        os.kill(int(pid), signal.SIGKILL)
                return bool(pids)
            return False

        return self._on_a_pod(kill, chance)

    def _on_a_pod(self, harm: Callable[[SeenPod], bool], chance: Random) -> bool:
        def harm_one() -> bool:
            live = [pod for pod in self._lab.witness.pods() if pod.is_live]
            return bool(live) and harm(chance.choice(live))

        return _soon(harm_one)

    def github_away(self, chance: Random) -> bool:
        github = self._lab.github
        with github.outage():
            before = github.count_requests()
            return _hold(lambda: github.count_requests() > before, chance.uniform(0.5, 2))

    def database_full(self, chance: Random) -> bool:
        is_logged = self._lab.from_now_in_the_log("disk is full")
        with self._lab.full_database():
            return _hold(is_logged, chance.uniform(0.2, 1.5))

    def database_unavailable(self, chance: Random) -> bool:
        is_logged = self._lab.from_now_in_the_log("database is locked")
        with self._lab.locked_database():
            return _hold(is_logged, chance.uniform(0, 0.5))


def _hold(has_hit: Callable[[], bool], seconds: float) -> bool:
    """Wait until the fault has hit, and then for `seconds`. Return whether it hit."""
    if hit := _soon(has_hit):
        time.sleep(seconds)
    return hit


def _soon(holds: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while not holds():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True
