"""Holding a rank back until all ranks of its job can reach one another."""

import contextlib
import http.client
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.report import CannotStart
from devpod_spawner.agent.common.sockets import AGENT_PORT

POLL_SECONDS = 0.25
REMINDER_SECONDS = 30


class PeerMissing(CannotStart):
    """Raised when another rank does not appear in time, or cannot reach this one."""

    reason = "peer_missing"


def wait_for_peers(hosts: Mapping[int, str], rank: int, seconds: float, say: Callable[[str], None]) -> None:
    """Wait to see each peer, and to be seen by it. After that nobody asks, so this rank may end at once."""
    started = time.monotonic()
    next_reminder = started
    unseen = peers = [other for other in hosts if other != rank]
    with ThreadPoolExecutor(16) as pool:
        while True:
            answers = pool.map(lambda other: _is_ready(hosts[other], rank), unseen)
            unseen = [other for other, ready in zip(unseen, answers, strict=True) if not ready]
            missing = unseen or [other for other in peers if not (paths.SEEN_BY / str(other)).exists()]
            if not missing:
                say(f"All {len(hosts)} ranks are here.")
                return
            if time.monotonic() - started > seconds:
                trouble = "did not appear" if unseen else f"could not reach rank {rank}"
                raise PeerMissing(
                    f"{_named(missing).capitalize()} ({hosts[missing[0]]}) {trouble} within {seconds:g} s. "
                    "Look at the state of that rank, and at the cluster's DNS and network policies."
                )
            if time.monotonic() >= next_reminder:
                say(f"Rank {rank} is waiting for {_named(missing)}.")
                next_reminder += REMINDER_SECONDS
            time.sleep(POLL_SECONDS)


def _is_ready(host: str, asker: int) -> bool:
    with (
        contextlib.suppress(OSError, http.client.HTTPException),
        contextlib.closing(http.client.HTTPConnection(host, AGENT_PORT, timeout=5)) as connection,
    ):
        connection.request("GET", f"/-/ready?rank={asker}")
        answer = connection.getresponse()
        answer.read()
        return answer.status == 200
    return False


def _named(ranks: list[int]) -> str:
    more = f" and {len(ranks) - 8} more" if len(ranks) > 8 else ""
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks[:8]))}{more}"
