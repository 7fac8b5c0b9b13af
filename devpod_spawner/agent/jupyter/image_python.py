"""What the image has of Jupyter, found without starting any of it."""

import contextlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

# Versions by package.
Packages = dict[str, str]

FRONT_ENDS = ("jupyterlab", "notebook", "nbclassic")
WANTED = ("jupyterhub", "ipykernel", *FRONT_ENDS)
TIMEOUT_SECONDS = 30

_RECORD = re.compile(rf"({'|'.join(WANTED)})-(\d[^-]*).*\.(?:dist|egg)-info")
_LIST_VERSIONS = """
import json, sys
from importlib import metadata
found = {}
for name in sys.argv[1:]:
    try:
        found[name] = metadata.version(name)
    except metadata.PackageNotFoundError:
        pass
print("\\n" + json.dumps(found))
"""


def prefix_of(program: str) -> Path:
    return Path(program).parent.parent


def installed_beside(script: str) -> Packages:
    """The packages in a script's environment, by folder names, so that no second Python has to start."""
    found: Packages = {}
    with contextlib.suppress(OSError):
        sites = {
            site.resolve() for site in prefix_of(os.path.realpath(script)).glob("lib*/python3*/*-packages")
        }
        for site in sites:
            for record in filter(None, map(_RECORD.fullmatch, os.listdir(site))):
                if found.setdefault(record[1], record[2]) != record[2]:
                    return {}  # only the Python knows which it takes
    return found


def installed_in(python: str, environment: Mapping[str, str]) -> Packages:
    """The packages that a Python finds, with the user's own and PYTHONPATH, as a notebook would."""
    try:
        answer = subprocess.run(
            [python, "-c", _LIST_VERSIONS, *WANTED],
            env=environment,
            cwd="/",
            capture_output=True,
            timeout=TIMEOUT_SECONDS,
        )
        found: Packages = json.loads(answer.stdout.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError):
        return {}
    return found


def interpreter_of(script: str, *, with_options: bool = True) -> str | None:
    """The Python on a script's first line. None for a wrapper, such as pyenv's, or a script that uses `env`."""
    with contextlib.suppress(OSError), open(script, "rb") as file:
        named = re.match(rb"#!\s*(\S*/python[\d.]*t?)\s(.*)", file.readline(4096))
        if named and (with_options or not named[2].strip()):
            return os.fsdecode(named[1])
    return None


def abi() -> str:
    """This Python's ABI, as wheels name it."""
    return f"cp3{sys.version_info.minor}{'t' if 't' in sys.abiflags else ''}"


def site_folder() -> str:
    """The path of site-packages below PYTHONUSERBASE."""
    return f"lib/python3.{sys.version_info.minor}{'t' if 't' in sys.abiflags else ''}/site-packages"


def glibc() -> str | None:
    try:
        return os.confstr("CS_GNU_LIBC_VERSION")
    except (OSError, ValueError):
        return None
