"""SSH from a dev pod straight to its GPU shell, with a key that is made for that one shell."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..programs import openssh
from ..transport.hub import Hub
from . import keyfiles
from .config import render
from .setup import fetch_access

_PORT = 2224
_ENTER = (
    'cd -- "$1" 2>/dev/null || echo "devpod: $1 is not on one of your disks, so this starts in $PWD." >&2; '
    'shift; exec /opt/devpod/libexec/shell "$@"'
)


class AttachedKey:
    """A key and an ssh config in a private folder, for as long as the `with` lasts. A pod has no key of its user's."""

    def __init__(self, hub: Hub) -> None:
        self._ssh, self._access = openssh("ssh"), fetch_access(hub)

    def __enter__(self) -> "AttachedKey":
        self._folder = Path(tempfile.mkdtemp(prefix="devpod-shell-"))
        path, public = keyfiles.make_key(str(self._folder))
        self.public = " ".join(public.split()[:2])
        known_hosts = self._folder / "known_hosts"
        known_hosts.write_text(self._access.known_hosts())
        config = render(self._access, ["false"], str(known_hosts), [path], windows=False)
        (self._folder / "config").write_text(config)
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def ssh_command(self, address: str, line: str, options: Sequence[str]) -> list[str]:
        # A NetworkPolicy takes a moment to cover a new pod.
        direct = ["-oProxyCommand=none", f"-oHostName={address}", f"-p{_PORT}", "-oConnectTimeout=5"]
        direct.append("-oConnectionAttempts=10")
        return [self._ssh, "-F", str(self._folder / "config"), *direct, *options, "--", "devpod", line]


def in_folder(line: str) -> str:
    """The line that runs a shell's line, or a login if that is empty, in the current folder."""
    try:
        folder = os.getcwd()
    except OSError:  # it has been deleted
        folder = os.path.expanduser("~")
    return shlex.join(["sh", "-c", _ENTER, "sh", folder, *(["-c", line] if line else [])])
