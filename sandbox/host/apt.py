"""Programs from the host's own distribution."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from sandbox.console import step
from sandbox.errors import SandboxError
from sandbox.layout import CACHE
from sandbox.process import locked, run


def ensure_installed(packages: Mapping[str, str]) -> None:
    """Install what is missing. Each package maps to a program or an absolute path that it provides."""
    if not (missing := not_installed(packages)):
        return
    _require_apt(", ".join(missing))
    with step(f"Installing {', '.join(missing)} with apt"):
        _update()
        _apt_get("install", "--yes", "--no-remove", "--no-install-recommends", *missing)


def not_installed(packages: Mapping[str, str]) -> list[str]:
    return [name for name, proof in packages.items() if not _is_present(proof)]


def unpacked_program(package: str, inside: str = "usr/bin") -> Path:
    """A package's main program, unpacked in the cache. Installing containerd would start a service."""
    if not shutil.which("apt-get") and (installed := shutil.which(package)):
        return Path(installed)
    return unpacked(package) / inside / package


def unpacked(package: str) -> Path:
    """The folder in the cache that has a package's files."""
    folder = CACHE / f"deb-{package}"
    with locked(CACHE / "deb.lock"):
        if not folder.exists():
            _require_apt(package)
            with step(f"Downloading {package} with apt"), tempfile.TemporaryDirectory(dir=CACHE) as scratch:
                _update()
                _apt_get("download", package, cwd=Path(scratch))
                run("dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), f"{scratch}/files")
                Path(scratch, "files").rename(folder)
    return folder


def dependencies(package: str) -> list[str]:
    _update()
    listed = run("apt-cache", "depends", package, env={**os.environ, "LC_ALL": "C"})
    return re.findall(r"^  Depends: (\S+)", listed, re.MULTILINE)


def _is_present(proof: str) -> bool:
    return Path(proof).exists() if proof.startswith("/") else shutil.which(proof) is not None


def _require_apt(wanted: str) -> None:
    if not shutil.which("apt-get"):
        raise SandboxError(f"Missing {wanted}, and there is no apt-get: install that, or use --kubeconfig.")


@cache
def _update() -> None:
    # One broken third-party source fails the update, though the lists we need did arrive.
    _apt_get("update", check=False)


def _apt_get(*arguments: str, cwd: Path | None = None, check: bool = True) -> None:
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive"}
    run("apt-get", "--quiet", "-o", "DPkg::Lock::Timeout=300", *arguments, env=env, cwd=cwd, check=check)
