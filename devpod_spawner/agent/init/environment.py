"""The one environment of Jupyter, SSH sessions and jobs."""

import contextlib
import json
import os
import re
import resource
import shlex
import shutil
import sys
from pathlib import Path

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.gpu_driver import add_driver_paths
from devpod_spawner.agent.common.processes import container_environment
from devpod_spawner.agent.init.editor_folders import separate_editor_folders
from devpod_spawner.agent.init.git import set_up_git
from devpod_spawner.agent.init.identity import image_account, set_up_identity
from devpod_spawner.agent.init.memory.kills import OUT_OF_MEMORY
from devpod_spawner.agent.init.multi_node import set_up_multi_node
from devpod_spawner.agent.init.superuser import GROUP_WRITABLE, is_granted_root, share_roots_files
from devpod_spawner.agent.jupyter.image_python import site_folder

DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# These describe one shell or one connection, not the pod.
PER_SESSION = {"_", "COLUMNS", "LINES", "OLDPWD", "PWD", "SHLVL", "SSH_AUTH_SOCK", "TERM"}
# `sh` is what useradd writes when nobody chose.
NO_CHOICE = {"false", "nologin", "sh"}
# Some programs close every descriptor up to their limit, which takes minutes at the billion of some nodes.
MOST_OPEN_FILES = 2**20


def prepare_environment() -> dict[str, str]:
    environment = container_environment()
    # What the hub would set, unless the image has.
    for name, value in json.loads(environment.pop("DEVPOD_DEFAULTS", "{}")).items():
        environment.setdefault(name, value)
    share_roots_files(environment)
    _raise_open_files_limit()
    account = image_account()
    environment["HOME"] = environment.get("HOME") or (account.pw_dir if account else "/tmp")
    environment["PATH"] = _search_path(environment)
    add_driver_paths(environment)
    environment["SHELL"] = _default_shell(environment, account.pw_shell if account else "")
    environment["PYTHONPATH"] = _joined(environment.get("PYTHONPATH"), paths.PYTHON_PATH)
    environment["JUPYTER_CONFIG_PATH"] = _joined(
        environment.get("JUPYTER_CONFIG_PATH"), paths.ETC / "jupyter"
    )
    environment.setdefault("LANG", "C.UTF-8")
    # PEP 668 guards a system's Python, as in PyTorch's images. Users' packages go to PYTHONUSERBASE, not into it.
    environment.setdefault("PIP_BREAK_SYSTEM_PACKAGES", "1")
    environment.setdefault("JUPYTER_RUNTIME_DIR", str(paths.RUN / "jupyter-runtime"))
    if "IPYTHONDIR" not in environment:
        environment["IPYTHONDIR"] = str(_pod_local_ipython(Path(environment["HOME"], ".ipython")))
    _create_user_site(environment)
    if account:
        _keep_user_packages(Path(account.pw_dir, ".local"), environment)
    set_up_identity(environment)
    set_up_git(environment)
    set_up_multi_node(environment)
    separate_editor_folders(environment)

    replace_file(paths.RUN / "path", environment["PATH"] + "\n")
    replace_file(paths.RUN / "python", sys.executable + "\n")
    return environment


def save_for_sessions(environment: dict[str, str]) -> None:
    """Write the environment to a file for libexec/shell, since sshd starts sessions with an empty one."""
    exports = [
        f"export {name}={shlex.quote(value)}\n"
        for name, value in environment.items()
        if name not in PER_SESSION and re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name)
    ]
    if is_granted_root(environment):
        exports.append(f"umask {GROUP_WRITABLE:03o}\n")
    # Without `command`, a variable that is read-only in this shell would end the session.
    replace_file(paths.RUN / "environment.sh", "".join(f"command {line}" for line in exports))
    replace_file(paths.RUN / "out-of-memory", f"devpod: {OUT_OF_MEMORY}\n")


def _raise_open_files_limit() -> None:
    # containerd 2 starts with 1,024, and a DataLoader takes one for each tensor that it passes on.
    usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    # It fails where the node's fs.nr_open has been lowered below the hard limit.
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(usual, min(most, MOST_OPEN_FILES)), most))


def _joined(*entries: str | Path | None) -> str:
    return ":".join(str(entry) for entry in entries if entry)


def _search_path(environment: dict[str, str]) -> str:
    user_base = environment.get("PYTHONUSERBASE")
    own = environment.get("PATH") or DEFAULT_PATH
    # A conda that only the image's ENTRYPOINT or ~/.bashrc would have put there.
    python = None if shutil.which(os.path.basename(sys.executable), path=own) else Path(sys.executable).parent
    return _joined(user_base and f"{user_base}/bin", own, python, paths.BIN)


def _create_user_site(environment: dict[str, str]) -> None:
    # Python looks only in a folder that was there when it started, and a first `%pip install` comes later.
    if user_base := environment.get("PYTHONUSERBASE"):
        with contextlib.suppress(OSError):
            Path(user_base, site_folder()).mkdir(parents=True, exist_ok=True)


def _keep_user_packages(built_with: Path, environment: dict[str, str]) -> None:
    """Keep importable what `pip install --user` in the Dockerfile put in the home of the image's account."""
    site = site_folder()
    user_base = environment.get("PYTHONUSERBASE")
    with contextlib.suppress(OSError):
        if user_base and (built_with / site).is_dir() and not built_with.is_relative_to(environment["HOME"]):
            link = Path(user_base, site, "devpod-image.pth")
            if Path(user_base) != built_with and not link.exists():
                replace_file(link, f"import site; site.addsitedir({str(built_with / site)!r})\n", 0o644)


def _default_shell(environment: dict[str, str], account_shell: str) -> str:
    if os.path.basename(account_shell) in NO_CHOICE:
        account_shell = ""
    for candidate in (environment.get("SHELL"), account_shell, "bash"):
        if candidate and (found := shutil.which(candidate, path=environment["PATH"])):
            return found
    return "/bin/sh"


def _pod_local_ipython(shared: Path) -> Path:
    """Link to the user's IPython settings, but not to the history: pods cannot share a SQLite file."""
    local = paths.RUN / "ipython"
    # IPython would make these in the pod, and what `%store` has saved would end with it.
    for lasting in ("db", "startup"):
        with contextlib.suppress(OSError):
            (shared / "profile_default" / lasting).mkdir(parents=True, exist_ok=True)
    for folder in (Path("profile_default"), Path()):
        (local / folder).mkdir(parents=True, exist_ok=True)
        with contextlib.suppress(OSError):
            for entry in (shared / folder).iterdir():
                link = local / folder / entry.name
                if not entry.name.startswith("history") and not os.path.lexists(link):
                    link.symlink_to(entry)
    return local
