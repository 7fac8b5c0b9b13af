"""The sshd image's archives of Jupyter, which images/sshd/bundle_jupyter.py packs.

The sidecar only opens them. The launcher unpacks those that its image needs, so a pod that needs none copies
nothing, and the copy does not count against the sidecar's small memory limit.
"""

import array
import contextlib
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.report import CannotStart, log

MOST_ARCHIVES = 64
TIMEOUT_SECONDS = 60


def offer_supplies() -> None:
    paths.SUPPLIES_SOCKET.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    listener.bind(str(paths.SUPPLIES_SOCKET))
    listener.listen()
    threading.Thread(target=_serve, args=(listener,), daemon=True).start()


def _serve(listener: socket.socket) -> None:
    while True:
        try:
            with listener.accept()[0] as launcher, contextlib.ExitStack() as stack:
                archives = sorted(paths.ARCHIVES.glob("*.zip"))
                names = " ".join(["archives", *(archive.stem for archive in archives)])
                opened = [stack.enter_context(archive.open("rb")).fileno() for archive in archives]
                socket.send_fds(launcher, [names.encode()], opened)
        except OSError as error:
            log(f"Jupyter's archives were not handed over: {error}")
            time.sleep(0.1)


class Supplies:
    def __init__(self, archives: dict[str, int]) -> None:
        self._archives = archives
        self.names = list(archives)

    def unpack(self, name: str) -> Path:
        import zipfile  # most pods never need it

        folder, whole = paths.SUPPLIES / name, paths.SUPPLIES / f"{name}.whole"
        if not whole.exists():
            try:
                with (
                    open(self._archives[name], "rb", closefd=False) as file,
                    zipfile.ZipFile(file) as archive,
                ):
                    archive.extractall(folder)
                whole.touch()
            except OSError as error:
                raise CannotStart(
                    f"Jupyter cannot be unpacked into {paths.SUPPLIES}: {error.strerror}. "
                    "It takes 170 MB of the node's disk; tell your administrator."
                ) from error
        return folder


@contextlib.contextmanager
def sidecars_supplies() -> Iterator[Supplies]:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        try:
            archives = _receive()
            break
        except OSError as error:
            if time.monotonic() > deadline:
                raise CannotStart(
                    f"This image needs the sidecar's Jupyter, and the sidecar does not answer ({error}). "
                    "Try again, or tell your administrator."
                ) from error
            time.sleep(0.05)
    try:
        yield Supplies(archives)
    finally:
        for descriptor in archives.values():
            os.close(descriptor)


def _receive() -> dict[str, int]:
    descriptors = array.array("i")
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as sidecar:
        sidecar.settimeout(TIMEOUT_SECONDS)
        sidecar.connect(str(paths.SUPPLIES_SOCKET))
        # Close-on-exec at once, since another thread may be starting an sshd.
        message, ancillary, _, _ = sidecar.recvmsg(
            4096, socket.CMSG_LEN(MOST_ARCHIVES * descriptors.itemsize), socket.MSG_CMSG_CLOEXEC
        )
    if not message:
        raise ConnectionResetError("it sent nothing")
    for _, _, data in ancillary:
        descriptors.frombytes(data)
    return dict(zip(message.decode().split()[1:], descriptors, strict=True))
