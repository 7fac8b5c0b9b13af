"""The operator's kubectl, with its present context."""

import json
import shutil
import subprocess
from collections.abc import Sequence
from typing import Any

from ..errors import DevPodError

Obj = dict[str, Any]


class Kubectl:
    """Runs kubectl in one namespace, or in its context's. Objects go through stdin, since some are secret."""

    def __init__(self, namespace: str | None) -> None:
        if not (program := shutil.which("kubectl")):
            raise DevPodError("`kubectl` is not on PATH. Install it, with the hub's cluster.", "no_kubectl")
        self._command = [program, *([f"--namespace={namespace}"] if namespace else [])]

    def __call__(self, *arguments: str, given: bytes = b"") -> str:
        done = subprocess.run([*self._command, *arguments], input=given, capture_output=True, check=False)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()[-2000:]
            raise DevPodError(f"`kubectl {arguments[0]}` failed: {said}", "kubectl_failed")
        return done.stdout.decode(errors="replace")

    def get(self, what: str) -> Obj | None:
        """The object KIND/NAME, if there is one."""
        found: Obj | None = json.loads(self("get", what, "--ignore-not-found", "--output=json") or "null")
        return found

    def all(self, kind: str) -> dict[str, Obj]:
        items = json.loads(self("get", kind, "--output=json"))["items"]
        return {each["metadata"]["name"]: each for each in items}

    def send(self, verb: str, objects: Sequence[Obj], *options: str) -> None:
        """Create, replace or patch these objects."""
        if objects:
            listed = {"apiVersion": "v1", "kind": "List", "items": objects}
            self(verb, *options, "--filename=-", given=json.dumps(listed).encode())
