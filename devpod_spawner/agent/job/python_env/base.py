"""The Python that an environment is built on, with the packages and scripts that it passes on."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.job.python_env.recipe import EnvironmentFailed

_ASK = """import json, site, sys
sites = [site.getusersitepackages(), *site.getsitepackages()]
print(json.dumps([sys.executable, [each for each in sys.path if each in sites]]))"""
# Installers write the second form where the interpreter's path is long.
_INTERPRETER = re.compile(rb"""#! ?(?:/bin/sh\n'''exec' ['"]?)?(/[^\n'"]*)/python[\d.]*['"\s]""")
# They take the Python that runs them for the installation that they manage.
_OWN_PYTHON = ("conda", "mamba")


class BasePython(NamedTuple):
    """An interpreter, and its folders of packages in the order that it searches them."""

    executable: str
    sites: list[str]

    @classmethod
    def find(cls, environment: Mapping[str, str]) -> "BasePython":
        """The one that the job's command would run."""
        found = (shutil.which(name, path=environment["PATH"]) for name in ("python", "python3"))
        program = next(filter(None, found), "python")
        try:
            answer = subprocess.run([program, "-E", "-c", _ASK], env=environment, capture_output=True).stdout
            return cls(*json.loads(answer.splitlines()[-1]))
        except (OSError, ValueError, IndexError) as error:
            raise EnvironmentFailed(f"{program} does not run in this image. Choose another image.") from error

    def packages(self) -> dict[str, str]:
        """The metadata folder of each package that it would import, by name. The folder's name has the version."""
        found: dict[str, str] = {}
        for site in self.sites:
            with contextlib.suppress(OSError):
                for entry in sorted(os.listdir(site)):
                    if match := re.fullmatch(r"([A-Za-z0-9][\w.]*?)(-.*)?\.(dist|egg)-info", entry):
                        found.setdefault(re.sub(r"[_.]+", "-", match[1]).lower(), os.path.join(site, entry))
        return found

    def scripts(self) -> list[str]:
        """Its packages' programs, such as torchrun, which name this interpreter on their first line."""
        homes = {os.path.dirname(each) for each in (self.executable, os.path.realpath(self.executable))}
        folders = dict.fromkeys(Path(site).parents[2] / "bin" for site in self.sites)
        return [script for folder in folders for script in scripts_in(folder, homes)]


def scripts_in(folder: Path, homes: set[str]) -> list[str]:
    """The scripts in a folder whose interpreter is a Python in one of `homes`."""
    found = []
    for file in folder.glob("*"):
        with contextlib.suppress(OSError), file.open("rb") as opened:
            match = _INTERPRETER.match(opened.read(512))
            if match and os.fsdecode(match[1]) in homes and file.name not in _OWN_PYTHON:
                found.append(str(file))
    return found


def write_wrappers(folder: Path, python: Path, scripts: Iterable[str]) -> None:
    """Have another Python run these scripts, so that they see its packages. Of two with one name, the first wins."""
    for script in scripts:
        if not os.path.lexists(wrapper := folder / os.path.basename(script)):
            replace_file(wrapper, f'#!/bin/sh\nexec {shlex.join([str(python), script])} "$@"\n', 0o755)


def site_of(venv: Path) -> Path:
    return next(venv.glob("lib/*/site-packages"))


def add_sites(file: Path, sites: Iterable[str | Path]) -> None:
    """Write a .pth file that puts these folders on the path, and has their own .pth files read."""
    file.write_text("".join(f"import site; site.addsitedir({str(site)!a})\n" for site in sites))
