"""The container's cgroup files, and its CPU time under cgroup v1 or v2."""

import re
from pathlib import Path


def container_cpu_seconds(mount: Path, membership: str) -> float:
    """The container's CPU time. `membership` is the text of /proc/self/cgroup. Raises OSError with no counter."""
    groups = _groups(membership)
    if "cpuacct" not in groups:
        stat = v2_file(mount, membership, "cpu.stat")
        if not (found := re.search(r"^usage_usec (\d+)", stat.read_text(), re.MULTILINE)):
            raise OSError(f"{stat} has no usage_usec")
        return int(found[1]) / 1e6
    hierarchies = [mount / name for name in ("cpuacct", "cpu,cpuacct", "cpuacct,cpu")]
    hierarchy = next(filter(Path.exists, hierarchies), hierarchies[0])
    return int(_own(hierarchy, groups["cpuacct"], "cpuacct.usage").read_text()) / 1e9


def v2_file(mount: Path, membership: str, name: str) -> Path:
    return _own(mount, _groups(membership).get("", ""), name)


def _groups(membership: str) -> dict[str, str]:
    return {
        controller: path.lstrip("/")
        for _, controllers, path in (line.split(":", 2) for line in membership.splitlines())
        for controller in controllers.split(",")
    }


def _own(hierarchy: Path, group: str, name: str) -> Path:
    """This container's file. Its mount starts at its own cgroup, but a privileged one sees the node's whole tree."""
    nested = hierarchy / group / name
    return nested if nested.exists() else hierarchy / name
