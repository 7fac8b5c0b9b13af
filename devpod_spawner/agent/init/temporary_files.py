"""Warning the user before Kubernetes ends their pod for what it keeps on its node's disk."""

from collections.abc import Mapping, Sequence

from devpod_spawner.agent.common.notices import leave_warning
from devpod_spawner.agent.common.report import log
from devpod_spawner.agent.init.stop_notice import is_scratch
from devpod_spawner.agent.probe.disk_use import ThrottledCounter

WARN_AT, RECOVERED_AT = 0.8, 0.7


def temporary_folders(environment: Mapping[str, str]) -> list[str]:
    return ["/tmp", environment["HOME"]] if is_scratch(environment) else ["/tmp"]


class TemporaryFiles:
    """Warns once when these folders are near the pod's limit, and again only after they have shrunk."""

    def __init__(self, folders: Sequence[str], limit: int) -> None:
        self._folders, self._limit = folders, limit
        self._counter, self._is_told = ThrottledCounter(), False

    def check(self) -> None:
        share = sum(map(self._counter.count, self._folders)) / self._limit
        if share >= WARN_AT and not self._is_told:
            message = (
                f"The files in {' and '.join(self._folders)} take {share:.0%} of what this pod may keep on its "
                "node's disk. Kubernetes ends a pod that goes over. Delete some, or move them to one of your disks."
            )
            log(message)
            leave_warning("temporary_files", message)
        self._is_told = share >= (RECOVERED_AT if self._is_told else WARN_AT)
