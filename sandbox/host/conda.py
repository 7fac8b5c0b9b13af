"""Programs from conda-forge, installed without conda."""

import asyncio
import hashlib
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sandbox.console import step
from sandbox.errors import SandboxError
from sandbox.process import locked


def fingerprint(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:12]


def ensure_prefix(cache: Path, name: str, specs: Sequence[str]) -> Path:
    """Install the packages once, and return the folder that has their bin/."""
    prefix = cache / f"{name}-{fingerprint(*specs)}"
    complete = prefix / ".complete"
    if not complete.exists():
        with locked(cache / "conda.lock"):
            if not complete.exists():
                with step(f"Downloading {', '.join(specs)} from conda-forge"):
                    install(cache, specs, prefix)
                complete.touch()
    return prefix


def install(cache: Path, specs: Sequence[str], prefix: Path, *, runs_at: Path | None = None) -> None:
    """Install the packages into `prefix`. `runs_at` is where the folder will be in an image."""
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        # A browser test has an event loop running in this thread.
        with ThreadPoolExecutor(1) as aside:
            aside.submit(asyncio.run, _install(cache / "conda", specs, prefix, runs_at)).result()
    except Exception as error:  # rattler's errors share no base class
        raise SandboxError(f"Installing from conda-forge failed; check the network: {error}") from error


async def _install(cache: Path, specs: Sequence[str], prefix: Path, runs_at: Path | None) -> None:
    import rattler  # large, and not needed once the cache is warm

    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(
        records, prefix, cache_dir=cache / "packages", show_progress=False, alternative_target_prefix=runs_at
    )
