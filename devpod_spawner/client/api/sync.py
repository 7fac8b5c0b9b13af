"""Keeping a folder of this machine in a pod, and running commands in it."""

import os
import shlex
import subprocess
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from ..errors import DevPodError
from ..names import DEFAULT_POD, host_of
from ..programs import openssh
from ..ssh import setup as ssh_setup
from ..ssh.copying import agent_line
from ..ssh.reconnecting import stay_connected
from ..text import say, stay_quiet
from .ssh import SshCalls

if TYPE_CHECKING:
    from ..models.sync import Synced

Folder = str | os.PathLike[str]


class SyncCalls(SshCalls):
    """The methods of `Client` for the loop of editing here and running in a pod."""

    def sync(
        self, pod: str = DEFAULT_POD, *, folder: Folder = ".", to: str | None = None, overwrite: bool = False
    ) -> "Synced":
        """Make a folder in the pod like this one, without what a code snapshot leaves out.

        `to` is its path there: by default the folder's name, in the workspace. What was made or edited in the pod
        stays. `overwrite` replaces the edited files. The result has the pod's `folder`, and the names in `sent`,
        `removed`, `kept`, `conflicts` and `left_out`.
        """
        from ..sync.session import Session, checked_folder, scan

        root = checked_folder(Path(folder))
        command = self.ssh_command(_receiver(root, to), pod=pod, options=["-T"])
        with closing(Session(command, ssh_setup.environment(self._hub))) as session:
            return session.sync(scan(root), overwrite=overwrite)

    def keep_synced(
        self,
        pod: str = DEFAULT_POD,
        *,
        folder: Folder = ".",
        to: str | None = None,
        overwrite: bool = False,
        on_sync: Callable[["Synced"], None] = stay_quiet,
    ) -> NoReturn:
        """Sync now and after each change until interrupted, reconnecting as needed."""
        from ..sync.session import Session, checked_folder
        from ..sync.watching import follow

        root = checked_folder(Path(folder))
        self._openssh("ssh", pod)

        def connect() -> None:
            config, _text = ssh_setup.write_config(self._hub, say)
            command = [openssh("ssh"), "-F", config, "-T", "--", host_of(pod), _receiver(root, to)]
            with closing(Session(command, ssh_setup.environment(self._hub))) as session:
                follow(session, root, on_sync, overwrite=overwrite)

        stay_connected(self._hub, pod, connect, say, work="Syncing")

    def exec(
        self,
        command: str | Sequence[str],
        *,
        pod: str = DEFAULT_POD,
        folder: Folder = ".",
        to: str | None = None,
        overwrite: bool = False,
        input: str = "",
        forward_agent: bool = False,
    ) -> subprocess.CompletedProcess[str]:
        """Sync, then run a command in the pod's copy as `ssh` does.

        After a conflict it runs nothing, and raises with the reason `sync_conflict`.
        """
        line = line_after(self.sync(pod, folder=folder, to=to, overwrite=overwrite), command)
        return self.ssh(line, pod=pod, input=input, forward_agent=forward_agent)


def line_after(synced: "Synced", command: str | Sequence[str]) -> str:
    """The shell line that runs a command in a synced folder, unless that lacks some of this machine's edits."""
    if synced.conflicts:
        raise DevPodError(f"The command was not run. {synced.conflict_message()}", "sync_conflict")
    for warning in synced.warnings():
        say(warning)
    line = command if isinstance(command, str) else shlex.join(command)
    return f"cd {shlex.quote(synced.folder)} || exit; {line}"


def _receiver(root: Path, to: str | None) -> str:
    return agent_line("receive", to.removeprefix(":") if to else f"./{root.name}", str(root))
