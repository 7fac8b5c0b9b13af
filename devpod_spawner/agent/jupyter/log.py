"""A copy of Jupyter's output that the user can read over SSH."""

import contextlib
import os
import select
import threading

from devpod_spawner.agent.common import paths

ROTATE_BYTES = 4 * 1024 * 1024
CHUNK_BYTES = 64 * 1024


class JupyterLog:
    """A pipe for Jupyter's output. What is written to `descriptor` goes to the container's log and to the file."""

    def __init__(self) -> None:
        self._reader, self.descriptor = os.pipe()
        os.set_blocking(self._reader, False)
        self._recent, self._copying = b"", threading.Lock()
        self._copier = threading.Thread(target=self._keep_copying, daemon=True)
        self._copier.start()

    def take_recent(self) -> str:
        """The end of what was written since the last call."""
        self._copy()
        with self._copying:
            recent, self._recent = self._recent, b""
        return recent.decode(errors="replace")

    def close(self) -> None:
        os.close(self.descriptor)
        self._copier.join(timeout=1)

    def _keep_copying(self) -> None:
        while select.select([self._reader], [], []) and self._copy():
            pass

    def _copy(self) -> bool:
        """Pass on what is waiting. Returns False once all writers have gone."""
        with self._copying, contextlib.suppress(BlockingIOError):
            if not (chunk := os.read(self._reader, CHUNK_BYTES)):
                return False
            self._recent = (self._recent + chunk)[-CHUNK_BYTES:]
            _pass_on(chunk)
        return True


def _pass_on(chunk: bytes) -> None:
    with contextlib.suppress(OSError):
        with paths.JUPYTER_LOG.open("ab") as file:
            file.write(chunk)
            full = file.tell() > ROTATE_BYTES
        if full:
            paths.JUPYTER_LOG.replace(f"{paths.JUPYTER_LOG}.1")
    with contextlib.suppress(OSError):
        while chunk:
            chunk = chunk[os.write(2, chunk) :]
