"""The container tool of this machine: docker, podman or buildah."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from sandbox.errors import SandboxError
from sandbox.layout import REPO
from sandbox.process import run

_PROGRAMS = ("docker", "podman", "buildah")


@dataclass(frozen=True)
class ContainerTool:
    """Builds, pushes and saves images with one such program."""

    program: str

    @classmethod
    def find(cls) -> Self:
        if chosen := os.environ.get("DEVPOD_DEMO_BUILDER"):
            if chosen not in _PROGRAMS:
                raise SandboxError(f"DEVPOD_DEMO_BUILDER is docker, podman or buildah, not {chosen!r}.")
            return cls(chosen)
        for program in _PROGRAMS:
            # Docker's client is often there without its engine.
            if (
                shutil.which(program)
                and subprocess.run([program, "info"], capture_output=True).returncode == 0
            ):
                return cls(program)
        raise SandboxError("Building the images needs docker, podman or buildah. Install or start one.")

    def build(self, reference: str, dockerfile: Path, base: str | None, architecture: str) -> None:
        options = [f"--platform=linux/{architecture}", f"--tag={reference}", f"--file={dockerfile}"]
        if base:
            options.append(f"--build-arg=BASE_IMAGE={base}")
        if self.program == "buildah":
            options.append("--layers")
        run(self.program, "build", *options, REPO)

    def push(self, reference: str) -> None:
        run(self.program, "push", reference)

    def save(self, reference: str, archive: Path) -> None:
        if self.program == "buildah":
            run("buildah", "push", reference, f"docker-archive:{archive}:{reference}")
        else:
            run(self.program, "save", f"--output={archive}", reference)
