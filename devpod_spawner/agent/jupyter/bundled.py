"""The bundled Jupyter, for images that lack their own: archives that images/sshd/bundle_jupyter.py packs.

uv, for a pod that builds an environment, is one more of them.

The sidecar only opens them. The pod's init unpacks those that its image needs, so a pod that needs none copies
nothing, and the copy does not count against the sidecar's small memory limit.
"""

import contextlib
import os
import socket
import time
from collections.abc import Iterator
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.report import CannotStart
from devpod_spawner.agent.common.sockets import receive_descriptors, serve_locally

MOST_ARCHIVES = 64
TIMEOUT_SECONDS = 60


def offer_bundled_jupyter() -> None:
    """In the sidecar: give the open archives to whoever connects."""

    def send(init: socket.socket) -> None:
        with contextlib.ExitStack() as stack:
            archives = sorted(paths.ARCHIVES.glob("*.zip"))
            names = " ".join(["archives", *(archive.stem for archive in archives)])
            opened = [stack.enter_context(archive.open("rb")).fileno() for archive in archives]
            socket.send_fds(init, [names.encode()], opened)

    serve_locally(paths.BUNDLED_SOCKET, send, "Jupyter's archives were not handed over")


class BundledJupyter:
    """The archives, as open files by name."""

    def __init__(self, archives: dict[str, int]) -> None:
        self._archives = archives
        self.names = list(archives)

    def unpack(self, name: str) -> Path:
        import zipfile  # most pods never need it

        folder, whole = paths.UNPACKED / name, paths.UNPACKED / f"{name}.whole"
        if not whole.exists():
            try:
                with (
                    open(self._archives[name], "rb", closefd=False) as file,
                    zipfile.ZipFile(file) as archive,
                ):
                    archive.extractall(folder)
                whole.touch()
            except OSError as error:
                what = "uv" if name == "uv" else "Jupyter"
                raise CannotStart(
                    f"{what} cannot be unpacked into {paths.UNPACKED}: {error.strerror}. "
                    "It takes up to 170 MB of the node's disk; tell your administrator."
                ) from error
        return folder


@contextlib.contextmanager
def bundled_jupyter() -> Iterator[BundledJupyter]:
    """Get the archives from the sidecar, which may still be starting."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            archives = _receive()
            break
        except OSError as error:
            if time.monotonic() > deadline:
                raise CannotStart(
                    f"This image needs the sidecar's Jupyter or uv, and the sidecar does not answer ({error}). "
                    "Try again, or tell your administrator."
                ) from error
            time.sleep(0.05)
    try:
        yield BundledJupyter(archives)
    finally:
        for descriptor in archives.values():
            os.close(descriptor)


def _receive() -> dict[str, int]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as sidecar:
        sidecar.settimeout(TIMEOUT_SECONDS)
        sidecar.connect(str(paths.BUNDLED_SOCKET))
        message, descriptors = receive_descriptors(sidecar, MOST_ARCHIVES)
    if not message:
        raise ConnectionResetError("it sent nothing")
    return dict(zip(message.split()[1:], descriptors, strict=True))
