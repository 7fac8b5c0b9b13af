"""The checkout's virtual environments. This runs before they exist, on the standard library alone."""

import importlib.util
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from sandbox.console import step
from sandbox.host.conda import fingerprint
from sandbox.host.registries import pip_settings
from sandbox.host.root import as_root
from sandbox.layout import REPO
from sandbox.process import locked, run

# Tests set this. They start hundreds of programs, which spend a fifth of their imports collecting garbage.
LAZY_GC = "SANDBOX_LAZY_GC"
_LAZY_GC_HOOK = f"import gc, os; {LAZY_GC!r} in os.environ and gc.set_threshold(50_000)\n"


@dataclass(frozen=True)
class Environment:
    """A virtual environment with the checkout, at some pinned versions."""

    folder: Path
    pins: tuple[str, ...]
    precompiled: bool = True

    def program(self, name: str) -> Path:
        return self.folder / "bin" / name

    def ensure(self, extra: str) -> None:
        """Install the checkout with one of its extras, unless nothing has changed since."""
        stamp = self.folder / f".installed-{extra}"
        declarations = (REPO / "setup.cfg", *sorted(REPO.glob("devpod_spawner/*/requirements.txt")))
        wanted = fingerprint(str(REPO), *(file.read_text() for file in declarations), *self.pins)
        if stamp.exists() and stamp.read_text() == wanted:
            return
        with locked(self.folder / ".installing"):
            if not self.program("uv").exists():
                self._create()
            with step(f"Installing Python packages in {self.folder.name}"):
                run(
                    *(self.program("uv"), "pip", "install", "--python", self.folder),
                    "--compile-bytecode" if self.precompiled else "--no-compile-bytecode",
                    *("--editable", f".[{extra}]", *self.pins),
                    env={**self.uv_settings(), **os.environ},
                    cwd=REPO,
                )
                # It checks a string format that Jupyter does not use, and costs every hub's start 1.5 s.
                run(self.program("uv"), "pip", "uninstall", "--python", self.folder, "rfc3987-syntax")
            for packages in self.folder.glob("lib/python*/site-packages"):
                (packages / "lazy_gc.pth").write_text(_LAZY_GC_HOOK)
            stamp.write_text(wanted)

    def _create(self) -> None:
        if not importlib.util.find_spec("ensurepip"):  # Debian and Ubuntu package it apart
            package = f"python3.{sys.version_info.minor}-venv"
            script = f"apt-get -qq update; apt-get -qq install --yes {package}"
            subprocess.run(as_root("sh", "-c", script, why=f"to install {package}"), stdout=sys.stderr)
        with step(f"Creating {self.folder.name}"):
            run(sys.executable, "-m", "venv", self.folder)
            run(self.program("python"), "-m", "pip", "install", "uv")

    def uv_settings(self) -> dict[str, str]:
        """The variables that give uv pip's settings and the system's certificates, which it would not read."""
        pip = pip_settings(str(self.program("python")))
        names = {"index-url": "UV_DEFAULT_INDEX", "cert": "SSL_CERT_FILE", "proxy": "HTTPS_PROXY"}
        return {"UV_NATIVE_TLS": "1", **{name: pip[key] for key, name in names.items() if key in pip}}


# What the JupyterHub chart 4.4 pins.
MAIN = Environment(REPO / ".venv", ("jupyterhub==5.5.0", "jupyterhub-kubespawner==7.0.0"))
# Its one test run imports a small part of what is installed.
LATEST = Environment(
    REPO / ".venv-latest", ("jupyterhub==6.1.*", "jupyterhub-kubespawner==7.1.*"), precompiled=False
)
