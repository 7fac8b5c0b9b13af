"""Linux's own NFS server, with root squashed. It is part of the kernel, so only the virtual machine runs it."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from sandbox.cluster.storage import Manifest, storage_class
from sandbox.host import apt
from sandbox.process import run, wait_for

_LIBRARIES = {
    "libtirpc3": "/usr/lib/x86_64-linux-gnu/libtirpc.so.3",
    "libwrap0": "/usr/lib/x86_64-linux-gnu/libwrap.so.0",
}
_CONTROL = Path("/proc/fs/nfsd")
_STATE = Path("/var/lib/nfs")


def install_nfs_server() -> Path:
    """Unpack the server's programs, and return their folder. Installing the package would start a service."""
    apt.ensure_installed(_LIBRARIES)
    return apt.unpacked("nfs-kernel-server") / "usr/sbin"


@contextmanager
def nfs_server(export: Path, clients: str) -> Iterator[None]:
    """Serve NFS 4 in the calling thread's network. Its clients must unmount before the end."""
    programs = install_nfs_server()
    for folder in (export, _STATE / "v4recovery"):
        folder.mkdir(parents=True, exist_ok=True)
    (_STATE / "etab").touch()
    with ExitStack() as stack:
        run("modprobe", "nfsd")
        run("mount", "-t", "nfsd", "nfsd", _CONTROL)
        stack.callback(run, "umount", _CONTROL)
        run(
            programs / "exportfs", "-i", "-o", "rw,root_squash,no_subtree_check,fsid=0", f"{clients}:{export}"
        )
        mountd = stack.enter_context(
            subprocess.Popen((programs / "rpc.mountd", "--foreground", "--no-nfs-version=3"))
        )
        stack.callback(mountd.kill)
        run(programs / "rpc.nfsd", "--no-nfs-version=3", "--port=2049", "--grace-time=10", "4")
        stack.callback((_CONTROL / "threads").write_text, "0\n")
        yield
        wait_for(lambda: not any((_CONTROL / "clients").iterdir()), "NFS clients to unmount", interval=1)


def mount_options(server: str) -> list[str]:
    """The options with which the kernel mounts the export without mount.nfs."""
    return ["vers=4.2", f"addr={server}"]


def nfs_class(name: str, export: Path, server: str, volumes: int) -> list[Manifest]:
    """A class and a stock of volumes, each a folder that anyone may write to, as NFS provisioners make them."""
    objects = [storage_class(name, "kubernetes.io/no-provisioner")]
    for number in range(volumes):
        folder = export / f"{name}-{number}"
        folder.mkdir(exist_ok=True)
        folder.chmod(0o777)
        spec = {
            "nfs": {"server": server, "path": f"/{folder.name}"},
            "mountOptions": mount_options(server),
            "accessModes": ["ReadWriteMany"],
            "capacity": {"storage": "10Gi"},
            "storageClassName": name,
        }
        metadata = {"name": folder.name}
        objects.append({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec})
    return objects
