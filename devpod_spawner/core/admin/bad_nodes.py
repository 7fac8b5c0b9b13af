"""Which nodes are suspect, going by how people's work has ended on them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from devpod_spawner.core.api.results.operations import BadNode

LOOK_BACK = timedelta(hours=24)
SEVERAL = 3
_FAILED_STARTS = ("start_timeout", "mount_failed", "cannot_start")


@dataclass(kw_only=True)
class NodeNote(BadNode):
    """What is stored of a node. With neither `out` nor `flag`, it was put back at `since`."""

    @property
    def is_clear(self) -> bool:
        return not (self.out or self.flag)


class NodeEnding(NamedTuple):
    """How someone's pod ended on a node: as Kubernetes tells, and why the hub ended its run, if it did."""

    owner: str
    ended_at: datetime
    ending: str | None
    reason: str | None


def has_failed(run: NodeEnding) -> bool:
    """Whether the node may be to blame. It is not for a stop, a drain, a limit, or another rank's failure."""
    if run.reason in _FAILED_STARTS or run.ending in ("node_rejected", "lost"):
        return True
    return run.ending == "exit_code" and run.reason in (None, "exit_code")


def why_suspect(runs: Iterable[NodeEnding], since: datetime) -> str | None:
    """The flag for a node on which these `runs` have ended, if it deserves one.

    People's own bugs fail their work all day, so only each one's latest run counts, and those who fare well count too.
    """
    latest = {
        run.owner: has_failed(run)
        for run in sorted(runs, key=lambda run: run.ended_at)
        if run.ended_at > since and (has_failed(run) or run.ending == "completed")
    }
    failed = sum(latest.values())
    if failed < SEVERAL or 2 * failed < len(latest):
        return None
    return (
        f"The latest work of {failed} people failed on it, of {len(latest)} whose work ended there in a day."
    )
