"""Reading both hubs through their proxies, on a timetable that no slow answer holds up."""

import random
import statistics
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

from bench.scale.population import token_of, user_name
from bench.scale.site import API, HUB_PORT, Site
from bench.scale.vitals import READ_HEADER
from sandbox.errors import SandboxError
from sandbox.ports import LOOPBACK

# The small cluster has 42 pods and jobs, and both must fill the page.
_ROWS = 40
_SECONDS_BETWEEN_SCRAPES = 10

# Each has its path, and what a true answer holds.
READS = {
    "picker": (f"/hub/spawn/{user_name(0)}/second", b"l40s:1"),
    "gpus": (f"{API}gpus", b'"name":"l40s"'),
    "admin table": (f"{API}admin/work?limit={_ROWS}", b'"kind":"job"'),
}
_SCRAPES = {
    "metrics": ("/hub/metrics", b"devpod_held_gpus{"),
    "owners' metrics": ("/hub/devpod/metrics", b"devpod_pod_gpus{"),
}


def p95(milliseconds: Sequence[float]) -> float:
    return statistics.quantiles(milliseconds, n=20)[-1]


class Readers:
    """Clients that keep reading the hubs' pages and API, and time each answer."""

    def __init__(self, sites: Mapping[str, Site], chance: random.Random) -> None:
        self._sites, self._chance = sites, chance
        self._cookies = {name: site.sign_in(user_name(0)) for name, site in sites.items()}
        with self.reading(pause=0.4):  # templates compile, and statements
            time.sleep(2)

    @contextmanager
    def reading(self, pause: float) -> Iterator[dict[tuple[str, str], list[float]]]:
        """Make each read every `pause` seconds on average, and fill in the milliseconds by the end."""
        times: dict[tuple[str, str], list[float]] = {}
        done = threading.Event()
        pauses = dict.fromkeys(READS, pause) | dict.fromkeys(_SCRAPES, _SECONDS_BETWEEN_SCRAPES)
        with ThreadPoolExecutor(len(self._sites) * len(pauses)) as pool:
            running = {
                (site, read): pool.submit(self._repeat, site, read, its_pause, done)
                for site in self._sites
                for read, its_pause in pauses.items()
            }
            try:
                yield times
            finally:
                done.set()
        times |= {key: each.result() for key, each in running.items()}

    def _repeat(self, site: str, read: str, pause: float, done: threading.Event) -> list[float]:
        """Repeat one read. Times count from when it was due, so a stall weighs as much as it lasts."""
        times, due = [], time.perf_counter()
        with self._sites[site].network():
            while not done.wait((due := due + pause * self._chance.uniform(0.5, 1.5)) - time.perf_counter()):
                self._ask(site, read)
                times.append((time.perf_counter() - due) * 1000)
        return times

    def _ask(self, site: str, read: str) -> None:
        path, expected = (READS | _SCRAPES)[read]
        with closing(HTTPConnection(LOOPBACK, HUB_PORT, timeout=120)) as connection:
            connection.request("GET", path, headers={READ_HEADER: "1", **self._credentials(site, read)})
            answer = connection.getresponse()
            body = answer.read()
        if answer.status != 200 or expected not in body:
            raise SandboxError(f"The {site} hub's {read} answered {answer.status}: {body[-500:]!r}")

    def _credentials(self, site: str, read: str) -> dict[str, str]:
        if read == "picker":
            return {"Cookie": self._cookies[site]}
        user = user_name(self._chance.randrange(10)) if read == "gpus" else "admin"
        return {"Authorization": f"token {token_of(user)}"}
