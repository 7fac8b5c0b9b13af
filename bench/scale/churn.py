"""Time passing on a cluster where every dev pod and job lasts a day."""

import random
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

from bench.scale import etcd
from bench.scale.population import node, user_name
from bench.scale.site import Site
from bench.scale.stand_in_nodes import MERGE, PODS, pod_of_job, status
from devpod_spawner.core import names
from devpod_spawner.core.manifests.placement import timestamp

_LIFE = timedelta(days=1)
_BETWEEN_NODE_REPORTS = timedelta(minutes=5)
_REPORTS_AT_ONCE = 20
_AT_ONCE = 8
_STILL_SECONDS = 6


class Churn:
    """Ends and replaces pods and jobs, and has nodes report, at a real cluster's rate."""

    def __init__(self, site: Site, chance: random.Random) -> None:
        self._site, self._population, self._chance = site, site.population, chance
        # The first user reads the picker, and the first job's id is the hub's own.
        self._all_users = chance.sample(range(1, site.population.users), site.population.users - 1)
        self._users = self._all_users.copy()
        self._jobs = chance.sample(range(1, site.population.jobs), site.population.jobs - 1)

    def play(self, span: timedelta, over_seconds: float = 0) -> str:
        """Play a span's changes over that many seconds, or as fast as the hub takes them. Then wait for the hub."""
        population = self._population
        pods, jobs = round(population.users * span / _LIFE), round(population.jobs * span / _LIFE)
        reports = round(population.nodes * span / _BETWEEN_NODE_REPORTS / _REPORTS_AT_ONCE)
        events = [self._replace_a_pod] * pods + [self._replace_a_job] * jobs + [self._report_nodes] * reports
        self._chance.shuffle(events)
        began = time.monotonic()

        def happen(number: int, event: Callable[[], None]) -> None:
            time.sleep(max(0, began + over_seconds * number / len(events) - time.monotonic()))
            with self._site.network():
                event()

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            list(pool.map(happen, range(len(events)), events))
        time.sleep(max(0, began + over_seconds - time.monotonic()))
        if not over_seconds:
            self._wait_for_launches()
        return (
            f"In {time.monotonic() - began:.0f} s: {pods} dev pods stopped, started and got SSH routes, {jobs} jobs "
            f"ended and as many were submitted, and nodes reported {reports * _REPORTS_AT_ONCE:,} times."
        )

    def begin_with_the_same_users(self) -> None:
        """Reuse the first users. The hub keeps more for a server that it started than for one it found, once each."""
        self._users = self._all_users.copy()

    def _wait_for_launches(self) -> None:
        """Wait until the queue stands still. Free GPUs tell nothing, since some are kept for larger jobs."""
        waiting = None
        while waiting != (waiting := [each["waiting"] for each in self._site.totals()]):
            time.sleep(_STILL_SECONDS)

    def _replace_a_pod(self) -> None:
        site, user = self._site, user_name(self._users.pop())
        site.call(user, "DELETE", "pods/default")
        site.wait_for_pod(user, "stopped")
        site.start_pod(user)

    def _replace_a_job(self) -> None:
        site, name = self._site, pod_of_job(names.launch(f"j{self._jobs.pop():08}", 1))
        ended = status(site.kubernetes.get(f"{PODS}/{name}").raise_for_status().json(), "Succeeded")
        site.kubernetes.patch(
            f"{PODS}/{name}/status", json={"status": ended}, headers=MERGE
        ).raise_for_status()
        site.submit_job(user_name(self._chance.randrange(self._population.users)))

    def _report_nodes(self) -> None:
        some = self._chance.sample(self._population.all_nodes, _REPORTS_AT_ONCE)
        etcd.store(node(name, timestamp(datetime.now(UTC))) for name in some)
