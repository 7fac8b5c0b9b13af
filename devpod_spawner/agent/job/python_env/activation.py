"""Bringing a job into its environment, as `activate` does for a shell."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.job.python_env.base import (
    BasePython,
    add_sites,
    scripts_in,
    site_of,
    write_wrappers,
)
from devpod_spawner.agent.job.python_env.project import add_project
from devpod_spawner.agent.job.python_env.recipe import EnvironmentFailed
from devpod_spawner.agent.job.python_env.store import Built

_RUN_HOOKS = """python=$1; shift; for hook; do . "$hook"; done >&2
exec "$python" -I -S -c 'import json, os; print(json.dumps(dict(os.environ)))'"""


def activate_folder(folder: Path, environment: dict[str, str]) -> None:
    """Enter a virtual or conda environment of the user's own."""
    is_conda = (folder / "conda-meta").is_dir()
    if not (is_conda or (folder / "bin" / "python").exists()):
        problem = "was made for a Python that this image lacks" if folder.is_dir() else "is not on your disks"
        raise EnvironmentFailed(
            f"The environment {folder} {problem}. Make one in your workspace with this image, "
            "or give --python-env none."
        )
    if is_conda:
        _put_first(folder / "bin", environment)
        environment |= {"CONDA_PREFIX": str(folder), "CONDA_DEFAULT_ENV": folder.name}
        environment.pop("VIRTUAL_ENV", None)
        _run_conda_hooks(folder, environment)
        return
    _put_first(paths.PYTHON_ENV / "inherited", environment)
    _enter_venv(folder, environment)
    with contextlib.suppress(OSError):
        if re.search(r"(?im)^include-system-site-packages\s*=\s*true", (folder / "pyvenv.cfg").read_text()):
            scripts = BasePython.find(environment).scripts()
            write_wrappers(paths.PYTHON_ENV / "inherited", folder / "bin" / "python", scripts)


def activate_built(built: Built, code: Path, environment: dict[str, str]) -> None:
    """Enter a built environment through an empty one in the pod, so that what the job installs stays its own."""
    venv, shared_site = paths.PYTHON_ENV / "venv", site_of(built.venv)
    site, programs = venv / shared_site.relative_to(built.venv), venv / "bin"
    shutil.rmtree(venv, ignore_errors=True)
    site.mkdir(parents=True)
    own_scripts = scripts_in(built.venv / "bin", {str(built.venv / "bin")})
    write_wrappers(programs, programs / "python", own_scripts)
    for folder in (Path(), Path("bin"), Path("lib")):
        (venv / folder).mkdir(exist_ok=True)
        for entry in (built.venv / folder).iterdir():
            if not os.path.lexists(link := venv / folder / entry.name):
                link.symlink_to(entry.readlink() if entry.is_symlink() else entry)
    _allow_user_installs(built, venv, environment)
    add_project(built, code, site, programs)
    add_sites(site / "devpod-2-built.pth", [shared_site])
    write_wrappers(programs, programs / "python", built.read()["scripts"])
    _enter_venv(venv, environment)
    # `uv run` would otherwise make an environment of its own, and fetch torch for it.
    for name, value in {"UV_PROJECT_ENVIRONMENT": str(venv), "UV_NO_SYNC": "1"}.items():
        environment.setdefault(name, value)


def _allow_user_installs(built: Built, venv: Path, environment: dict[str, str]) -> None:
    """Let `pip install --user` work where it does on the base. Those packages are on the path already."""
    user_base = environment.get("PYTHONUSERBASE")
    if user_base and any(Path(site).is_relative_to(user_base) for site in built.read()["sites"]):
        config = (built.venv / "pyvenv.cfg").read_text(encoding="utf-8")
        (venv / "pyvenv.cfg").unlink()  # a link to the shared one
        replace_file(
            venv / "pyvenv.cfg", config.replace("site-packages = false", "site-packages = true"), 0o644
        )


def _enter_venv(folder: Path, environment: dict[str, str]) -> None:
    _put_first(folder / "bin", environment)
    environment["VIRTUAL_ENV"] = str(folder)
    environment.pop("PYTHONHOME", None)


def _put_first(folder: Path, environment: dict[str, str]) -> None:
    environment["PATH"] = f"{folder}:{environment['PATH']}"
    replace_file(paths.RUN / "path", environment["PATH"] + "\n")  # for login shells


def _run_conda_hooks(folder: Path, environment: dict[str, str]) -> None:
    """Set what packages and `conda env config vars` ask for, such as the paths of compilers and CUDA."""
    with contextlib.suppress(OSError, ValueError):
        environment |= json.loads((folder / "conda-meta" / "state").read_bytes()).get("env_vars", {})
    if hooks := sorted(folder.glob("etc/conda/activate.d/*.sh")):
        command = [shutil.which("bash") or "sh", "-c", _RUN_HOOKS, "devpod", sys.executable, *map(str, hooks)]
        ran = subprocess.run(command, env=environment, capture_output=True)
        try:
            environment |= json.loads(ran.stdout)
        except ValueError:
            said = ran.stderr.decode(errors="replace").strip()[-300:]
            raise EnvironmentFailed(f"A script in {hooks[0].parent} failed: {said}") from None
