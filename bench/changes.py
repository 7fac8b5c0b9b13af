"""What happens to a namespace's objects, each change with the time at which it was heard."""

import json
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from devpod_spawner.core.objects import Obj
from sandbox.errors import SandboxError
from tests.support.cluster import Sandbox

TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class Change:
    """One event of a watch, with the time at which it was heard."""

    at: float
    kind: str
    object: Obj


class Changes:
    """Records the changes to one kind of object, and waits for one that matches."""

    def __init__(self, lines: IO[bytes]) -> None:
        self._changes: list[Change] = []
        self._changed = threading.Condition()
        threading.Thread(target=self._listen, args=(lines,), daemon=True).start()

    def _listen(self, lines: IO[bytes]) -> None:
        for line in lines:
            at, change = time.monotonic(), json.loads(line)
            with self._changed:
                self._changes.append(Change(at, change["type"], change["object"]))
                self._changed.notify_all()

    def first(self, what: str, since: float, matches: Callable[[Change], object]) -> Change:
        def find() -> Change | None:
            return next((change for change in self._changes if change.at >= since and matches(change)), None)

        with self._changed:
            if found := self._changed.wait_for(find, TIMEOUT_SECONDS):
                return found
        raise SandboxError(f"Waited {TIMEOUT_SECONDS} s for {what}.")


@contextmanager
def watch(sandbox: Sandbox, namespace: str, plural: str) -> Iterator[Changes]:
    path = f"/api/v1/namespaces/{namespace}/{plural}?watch=true"
    command = ("kubectl", f"--kubeconfig={sandbox.kubeconfig}", "get", "--raw", path)
    with subprocess.Popen(command, stdout=subprocess.PIPE) as kubectl:
        assert kubectl.stdout
        try:
            yield Changes(kubectl.stdout)
        finally:
            kubectl.kill()
