"""Choosing the server and the kernel, the image's or the bundled ones, and the command that starts the server."""

import json
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.report import CannotStart, log
from devpod_spawner.agent.jupyter import image_python
from devpod_spawner.agent.jupyter.bundled import BundledJupyter, bundled_jupyter
from devpod_spawner.agent.jupyter.image_python import Packages

SINGLEUSER = "jupyterhub-singleuser"
KERNEL_SCRIPT = paths.BUNDLED_SCRIPTS / "ipykernel_launcher.py"
PROVIDED_SPEC = paths.JUPYTER_DATA / "kernels" / "python3" / "kernel.json"
BUNDLED_SERVER = str(paths.BUNDLED_SCRIPTS / f"{SINGLEUSER}.py")
QUICK_START = str(paths.LIBEXEC / "quick-start.py")
SYSTEM_PREFIXES = (Path("/usr/local"), Path("/usr"))
# They name the image's libraries, which need not load beside ours.
LOADER_VARIABLES = ("LD_PRELOAD", "LD_AUDIT")
# They choose among the image's front ends, and ours has one.
APP_VARIABLES = ("JUPYTERHUB_SINGLEUSER_APP", "JUPYTERHUB_SINGLEUSER_EXTENSION")


class Server(NamedTuple):
    """How to start a Jupyter server."""

    command: list[str]
    environment: dict[str, str]


def choose_server(command: list[str], environment: dict[str, str]) -> Server:
    """The server for this image. Any other command than JupyterHub's is the operator's own, and runs as it is."""
    script = shutil.which(command[0], path=environment["PATH"])
    own = Server(command, environment)
    if command[0] != SINGLEUSER:
        if not script:
            raise CannotStart(
                f"This image has no {command[0]} on its PATH, which the hub's settings start; "
                "choose another image, or tell your administrator."
            )
        return own

    hub = _major(environment.get("DEVPOD_HUB_VERSION", ""))
    found = _packages_behind(script, hub, environment) if script else {}
    if found is None:
        return own
    lack = _lack(found, hub, environment)
    if script and not lack and ("ipykernel" in found or _has_kernel_specs(script)):
        return own

    with bundled_jupyter() as bundled:
        provide_kernel(bundled, environment)
        # A hub that is newer than the sidecar is no better served by ours.
        if not lack or (f"hub-{hub}" not in bundled.names and not _lack(found, "", environment)):
            return own
        log(f"this image has {lack}, so the sidecar supplies JupyterLab")
        return _bundled_server(bundled, hub, command[1:], environment)


def _major(version: str) -> str:
    return version.partition(".")[0]


def _packages_behind(script: str, hub: str, environment: Mapping[str, str]) -> Packages | None:
    """The packages of the Python behind `script`, or None for a wrapper that hides it. Its author is trusted."""
    found = image_python.installed_beside(script)
    if "ipykernel" in found and not _lack(found, hub, environment):
        return found
    python = image_python.interpreter_of(script)
    found = image_python.installed_in(python or sys.executable, environment)
    return found if python or "jupyterhub" in found else None


def _lack(found: Packages, hub: str, environment: Mapping[str, str]) -> str | None:
    """What keeps the image's Jupyter from serving this hub, if anything, in words for the log."""
    if "jupyterhub" not in found:
        return f"no {SINGLEUSER}"
    if hub and _major(found["jupyterhub"]) != hub:
        return f"JupyterHub {found['jupyterhub']}, and the hub is on version {hub}"
    # The operator may have named a front end that we do not know.
    named = environment.get("JUPYTERHUB_SINGLEUSER_APP", "").partition(".")[0]
    if named in ("", "jupyter_server", "jupyter-server", "extension", *image_python.FRONT_ENDS):
        return None if found.keys() & image_python.FRONT_ENDS else "no JupyterLab"
    return None


def _has_kernel_specs(script: str) -> bool:
    prefixes = (image_python.prefix_of(script), *SYSTEM_PREFIXES)
    return any(any(prefix.glob("share/jupyter/kernels/*/kernel.json")) for prefix in prefixes)


def provide_kernel(bundled: BundledJupyter, environment: Mapping[str, str]) -> None:
    """Write the spec of a kernel on this Python: its own ipykernel, or else the bundled one."""
    start = [sys.executable, "-m", "ipykernel_launcher"]
    if "ipykernel" not in image_python.installed_in(sys.executable, environment):
        log(f"this image has no ipykernel, so the sidecar supplies one for {sys.executable}")
        start = [sys.executable, str(KERNEL_SCRIPT)]
        unpack_kernel(bundled)
        check = subprocess.run([*start, "--check"], env=environment, cwd="/", capture_output=True)
        if check.returncode:
            said = check.stderr.decode(errors="replace").strip().splitlines() or [f"code {check.returncode}"]
            raise _no_kernel(f"does not load on it ({image_python.glibc()}): {said[-1][:300]}")
    spec = {
        "argv": [*start, "-f", "{connection_file}"],
        "display_name": "Python 3 (ipykernel)",
        "language": "python",
    }
    replace_file(PROVIDED_SPEC, json.dumps(spec))


def unpack_kernel(bundled: BundledJupyter) -> None:
    folders = [str(bundled.unpack(name)) for name in _kernel_archives(bundled.names)]
    replace_file(paths.KERNEL_FOLDERS, json.dumps(folders))


def _kernel_archives(names: list[str]) -> tuple[str, str]:
    if not image_python.glibc():
        raise _no_kernel("needs glibc, where this image has musl, as Alpine does")
    abi = image_python.abi()
    fitting = (f"zmq-{abi}",) if abi.endswith("t") else (f"zmq-{abi}", "zmq-abi3")
    minors = [int(name.rpartition(".")[2]) for name in names if name.startswith("kernel-")]
    compiled = next((name for name in fitting if name in names), None)
    if not (compiled and minors):
        raise _no_kernel(f"is not built for its Python ({abi})")
    return f"kernel-3.{max(minor for minor in minors if minor <= sys.version_info.minor)}", compiled


def _no_kernel(why: str) -> CannotStart:
    return CannotStart(
        f"This image has no ipykernel, and the one that the hub supplies {why}. "
        "Choose another image, or add `pip install ipykernel` to its Dockerfile."
    )


def _bundled_server(
    bundled: BundledJupyter, hub: str, arguments: list[str], environment: dict[str, str]
) -> Server:
    hubs = [name for name in bundled.names if name.startswith("hub-")]
    newest = max(hubs, key=lambda name: int(name.removeprefix("hub-")))
    hub_folder = bundled.unpack(f"hub-{hub}" if f"hub-{hub}" in hubs else newest)
    return on_bundled_python(bundled, [BUNDLED_SERVER, *arguments], environment, hub_folder)


def on_bundled_python(
    bundled: BundledJupyter, script: list[str], environment: dict[str, str], *packages: Path
) -> Server:
    """The command for a script of ours that needs the bundled Jupyter's libraries, and those in `packages`."""
    server = bundled.unpack("server")
    loader = server / "lib" / "ld.so"
    loader.chmod(0o755)

    prefixes = filter(None, (environment.get("PYTHONUSERBASE"), image_python.prefix_of(sys.executable)))
    given = {
        "python": sys.executable,
        "path": [*map(str, packages), str(server / "site")],
        "data": [f"{prefix}/share/jupyter" for prefix in prefixes],
        "held_back": {name: environment[name] for name in LOADER_VARIABLES if name in environment},
    }
    command = [
        *(str(loader), "--library-path", str(server / "lib"), str(server / "bin" / "python")),
        *("-I", "-S", "-X", "utf8", *script),
    ]
    rest = {
        name: value for name, value in environment.items() if name not in LOADER_VARIABLES + APP_VARIABLES
    }
    return Server(command, rest | {"DEVPOD_SUPPLIED": json.dumps(given)})


def quick_command(server: Server) -> list[str]:
    """The command by way of libexec/quick-start.py, which puts off slow imports.

    A wrapper, a script that gives its Python options, and the operator's own command run as they are.
    """
    command, environment = server
    if environment.get("DEVPOD_QUICK_START") == "0":
        return command
    if BUNDLED_SERVER in command:
        at = command.index(BUNDLED_SERVER)
        return [*command[:at], QUICK_START, *command[at:]]
    script = shutil.which(SINGLEUSER, path=environment["PATH"]) if command[0] == SINGLEUSER else None
    if script and (python := image_python.interpreter_of(script, with_options=False)):
        return [python, QUICK_START, script, *command[1:]]
    return command
