"""The launchers on offer: ours, and those of other installed packages."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points

from devpod_spawner.core.api import results
from devpod_spawner.core.errors import Refusal, quoted, suggestion
from devpod_spawner.core.launchers import BUILT_IN, Launcher

ENTRY_POINTS = "devpod_spawner.launchers"


class BrokenLauncher(Exception):
    """An entry point does not load."""


@cache
def installed_launchers() -> Mapping[str, Launcher]:
    launchers = dict(BUILT_IN)
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            launchers[entry.name.lower()] = entry.load()
        except Exception as error:
            raise BrokenLauncher(
                f"The launcher {entry.name} ({entry.value}) does not load: {error!r}"
            ) from error
    return launchers


def launcher_named(name: str) -> Launcher:
    launchers = installed_launchers()
    if name.lower() not in launchers:
        hint = suggestion(name.lower(), launchers)
        message = f"There is no launcher {quoted(name)}.{hint} The choices are: {', '.join(launchers)}."
        raise Refusal("no_such_launcher", message, "launcher")
    return launchers[name.lower()]


def launcher_views() -> list[results.Launcher]:
    """One view for each launcher, under its first name."""
    first_names = {launcher: name for name, launcher in reversed(list(installed_launchers().items()))}
    return [
        results.Launcher(name=name, summary=(launcher.__doc__ or "").strip().partition("\n")[0])
        for name, launcher in installed_launchers().items()
        if first_names[launcher] == name
    ]
