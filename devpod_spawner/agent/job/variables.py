"""The job's own variables that are set only once our wrapper runs.

The hub holds back those that refer to others, as `PATH=/x/bin:$PATH` does, since only the pod knows the
image's values. It also holds back those that would change how the wrapper itself starts.
"""

import re

from devpod_spawner.agent.common import paths
from devpod_spawner.agent.common.files import replace_file
from devpod_spawner.agent.common.gpu_driver import add_driver_paths

HELD_BACK = "DEVPOD_SET_"
_REFERENCE = re.compile(r"(?<![$\\])\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?::-([^}]*))?\})", re.ASCII)
# Without these, devpodctl and our tools would be gone from the job.
_OURS = {"PATH": str(paths.BIN), "PYTHONPATH": str(paths.PYTHON_PATH)}


def set_job_variables(environment: dict[str, str]) -> None:
    held = [name for name in sorted(environment) if name.startswith(HELD_BACK)]
    waiting = {name.removeprefix(HELD_BACK): environment.pop(name) for name in held}

    def settle(name: str) -> None:
        def value_of(match: re.Match[str]) -> str:
            other = match[1] or match[2]
            if other in waiting:
                settle(other)
            if match[3] is not None:
                return environment.get(other) or match[3]
            # A password may hold a dollar, so a name that is not set stays as text.
            return environment.get(other, "" if other == name else match[0])

        typed = re.sub(r"^~(?=/|$)", "${HOME}", waiting.pop(name))
        value = _REFERENCE.sub(value_of, typed)
        if name.endswith("PATH") and any(name in match.groups() for match in _REFERENCE.finditer(typed)):
            # An empty entry, which an unset variable leaves, would stand for the current folder.
            value = ":".join(filter(None, value.split(":")))
        if name in _OURS and _OURS[name] not in value.split(":"):
            value = ":".join(filter(None, (value, _OURS[name])))
        environment[name] = value

    while waiting:
        settle(next(iter(waiting)))
    add_driver_paths(environment)
    if f"{HELD_BACK}PATH" in held:
        replace_file(paths.RUN / "path", environment["PATH"] + "\n")  # for login shells
