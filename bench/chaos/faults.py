"""The faults. Each is undone before it returns, and returns whether it took effect."""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from random import Random

from bench.chaos.lab import Lab
from bench.chaos.records import SeenPod
from sandbox.cluster import cgroups

# For a fault to meet something, such as a hub that is starting again.
_TIMEOUT_SECONDS = 90
_WATCHED = ("pods", "jobs", "persistentvolumeclaims", "nodes", "events")
# The kubelet waits twice as long after each kill, and would soon outlast the time to settle.
_MOST_KILLS_OF_A_SIDECAR = 3


class Faults:
    """Causes faults, with a method for each of `schedule.KINDS`."""

    def __init__(self, lab: Lab) -> None:
        self._lab, self._hub, self._relay, self._journal = lab, lab.hub, lab.relay, lab.journal
        self._restarting = threading.Lock()

    def hub_killed(self, _: Random) -> bool:
        with self._restarting:
            was_running = self._hub.is_running
            self._start_hub()
        return bool(was_running)

    def hub_database_lost(self, _: Random) -> bool:
        with self._restarting:
            self._hub.crash()
            self._lab.database.lose_the_hubs()
            self._lab.lost_databases += 1
            has_noticed = self._lab.from_now_in_the_log("The hub's database lacks")
            self._start_hub()
        return _soon(has_noticed)

    def _start_hub(self) -> None:
        # As under Kubernetes, one that cannot open its database ends, and is started again.
        for _try in range(5):
            with suppress(AssertionError):
                self._hub.start()
                return
        self._hub.start()

    def proxy_restarted(self, _: Random) -> bool:
        with self._restarting:
            since, was_running = time.time(), self._hub.restart_proxy()
            self._journal.cut_connections.append((None, since, time.time()))
        return bool(was_running)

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
            return _hold(lambda: self._relay.hits[str(status)] > before, chance.uniform(0.1, 0.8))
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

    def services_refused(self, chance: Random) -> bool:
        witness, before = self._lab.witness, self._relay.hits["refused Service"]
        try:
            return _soon(witness.forbid_services) and _hold(
                lambda: self._relay.hits["refused Service"] > before, chance.uniform(0.2, 3)
            )
        finally:
            if not _soon(witness.allow_services):
                raise RuntimeError("The API server has not come back.")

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
            if not (pod.sidecar and pod.has_run) or pod.sidecar_restarts >= _MOST_KILLS_OF_A_SIDECAR:
                return False
            ours = (
                each for each in cgroups.find(self._lab.sandbox.embedded.layout) if pod.sidecar in each.name
            )
            with suppress(OSError, StopIteration):
                pids = (next(ours) / "cgroup.procs").read_text().split()
                since = time.time()
                for pid in pids:
                    with suppress(ProcessLookupError):
                        os.kill(int(pid), signal.SIGKILL)
                self._journal.cut_connections.append((pod.uid, since, time.time()))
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
            return _hold(lambda: github.count_requests() > before, chance.uniform(0, 0.6))

    def database_full(self, chance: Random) -> bool:
        database = self._lab.database
        return self._on_the_database(database.full, database.says_when_full, chance.uniform(0, 0.8))

    def database_unavailable(self, chance: Random) -> bool:
        database = self._lab.database
        return self._on_the_database(database.away, database.says_when_away, chance.uniform(0, 0.5))

    def _on_the_database(
        self, broken: Callable[[], AbstractContextManager[None]], words: str, seconds: float
    ) -> bool:
        with self._restarting:  # or one fault after another would keep the hub from starting
            is_logged = self._lab.from_now_in_the_log(words)
        with broken():
            return _hold(is_logged, seconds)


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
