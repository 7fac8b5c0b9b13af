"""Each node gets cgroups of its own and sees them as the machine's root, under v1 and v2."""

import errno
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sandbox.errors import SandboxError
from sandbox.layout import Layout
from sandbox.process import run, wait_for

ROOT = Path("/sys/fs/cgroup")
_KUBELET_NEEDS = frozenset({"cpu", "cpuset", "memory", "pids"})


@dataclass(frozen=True)
class Hierarchy:
    """One mounted cgroup filesystem of the host."""

    mount_point: Path
    filesystem: str
    options: str


def hierarchies() -> list[Hierarchy]:
    mounts = (line.split() for line in Path("/proc/self/mounts").read_text().splitlines())
    found = {
        point: Hierarchy(Path(point), filesystem, options)
        for _, point, filesystem, options, *_ in mounts
        if filesystem in ("cgroup", "cgroup2") and Path(point).is_relative_to(ROOT)
    }
    # A v2 mount at the root hides any v1 mounts beneath it.
    return [found[str(ROOT)]] if is_v2() else list(found.values())


def is_v2() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def check() -> None:
    mounted = hierarchies()
    if is_v2():
        available = set((ROOT / "cgroup.controllers").read_text().split())
    else:
        available = {option for hierarchy in mounted for option in hierarchy.options.split(",")}
    if missing := _KUBELET_NEEDS - available:
        raise SandboxError(f"Missing the cgroup controllers {', '.join(sorted(missing))}: use --kubeconfig.")
    if not all(os.access(hierarchy.mount_point, os.W_OK) for hierarchy in mounted):
        raise SandboxError(f"{ROOT} is read-only here: run outside this container, or use --kubeconfig.")


def name(layout: Layout) -> str:
    return f"devpod-sandbox-{layout.key}"


def enter(layout: Layout, node: str) -> None:
    """Move this process into new cgroups for the node."""
    if is_v2():
        # A v2 cgroup that holds a process, as the caller's does, cannot give controllers to children.
        _delegate(ROOT)
        _delegate(_make(ROOT / name(layout)))
        _join(_make(ROOT / name(layout) / node))
        return
    for hierarchy in hierarchies():
        # Children of the caller's, so that the caller's limits still hold.
        top = _make(_own(hierarchy) / name(layout))
        if (shares := top / "cpu.shares").exists():
            shares.write_text("4096")  # or all pods together would weigh as much as one process beside them
        _join(_make(top / node))


def mount_as_root() -> None:
    """Mount the process's own cgroups as the root ones. Call it in new cgroup and mount namespaces."""
    mounted, v2 = hierarchies(), is_v2()
    aliases = {link: link.readlink() for link in ROOT.iterdir() if link.is_symlink()}
    run("umount", "--lazy", ROOT)
    if not v2:
        run("mount", "-t", "tmpfs", "tmpfs", ROOT)
    for hierarchy in mounted:
        hierarchy.mount_point.mkdir(exist_ok=True)
        kind = hierarchy.filesystem
        run("mount", "-t", kind, "-o", hierarchy.options, kind, hierarchy.mount_point)
    for link, target in aliases.items():  # cpu -> cpu,cpuacct
        link.symlink_to(target)
    if v2:
        _join(_make(ROOT / "daemons"))
        _delegate(ROOT)


def find(layout: Layout) -> list[Path]:
    """The sandbox's cgroups, children first. Under v1 they hang wherever its starter's did."""
    return [
        Path(folder) for folder, _, _ in os.walk(ROOT, topdown=False) if f"/{name(layout)}/" in f"{folder}/"
    ]


def processes(layout: Layout, node: str) -> set[int]:
    """The process ids of the node's daemons and containers."""
    found: set[int] = set()
    for folder in find(layout):
        if f"/{name(layout)}/{node}/" in f"{folder}/":
            with suppress(OSError):  # its container has just ended
                found.update(map(int, (folder / "cgroup.procs").read_text().split()))
    return found


def remove(layout: Layout, node: str = "") -> None:
    """Remove the cgroups of the sandbox, or of one node. Its processes must be killed, but may still be ending."""

    def removed() -> bool:
        try:
            for folder in find(layout):
                if not node or f"/{name(layout)}/{node}/" in f"{folder}/":
                    folder.rmdir()
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.ENOENT):
                raise
            return False
        return True

    wait_for(removed, "the sandbox's cgroups to empty", timeout=60)


def _own(hierarchy: Hierarchy) -> Path:
    options = set(hierarchy.options.split(","))
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if set(controllers.split(",")) <= options or (not controllers and hierarchy.filesystem == "cgroup2"):
            own = hierarchy.mount_point / path.lstrip("/")
            if own.is_dir():  # in a container, the mount may start at it already
                return own
    return hierarchy.mount_point


def _make(cgroup: Path) -> Path:
    cgroup.mkdir(exist_ok=True)
    if not is_v2() and (cgroup / "cpuset.cpus").exists():  # a new v1 cpuset has no CPU and no memory
        for setting in ("cpuset.cpus", "cpuset.mems"):
            (cgroup / setting).write_text((cgroup.parent / setting).read_text())
        (cgroup / "cgroup.clone_children").write_text("1")
    return cgroup


def _join(cgroup: Path) -> None:
    (cgroup / "cgroup.procs").write_text("0")


def _delegate(cgroup: Path) -> None:
    wanted = (_KUBELET_NEEDS | {"hugetlb", "io"}) & set((cgroup / "cgroup.controllers").read_text().split())
    try:
        (cgroup / "cgroup.subtree_control").write_text(" ".join(f"+{controller}" for controller in wanted))
    except OSError as error:
        raise SandboxError(
            f"Cannot enable controllers under {cgroup} ({error.strerror}). In a container, first move "
            "its processes to a child cgroup; or use --kubeconfig."
        ) from None
