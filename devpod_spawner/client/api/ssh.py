"""SSH keys, and connections to a pod."""

import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

from ..config import Config
from ..errors import DevPodError
from ..models import Key
from ..names import DEFAULT_POD, host_of, needs_again
from ..programs import openssh, scp_options
from ..records import Records
from ..ssh import editors, forwarding, keyfiles, tickets
from ..ssh import setup as ssh_setup
from ..ssh.copying import plan_copy
from ..text import say
from ..transport.hub import route
from .base import given, id_of
from .pods import PodCalls


class SshCalls(PodCalls):
    """The methods of `Client` for SSH. In ssh, copy and forward, `pod` may be a job, `ID_RANK` or `POD_RANK`."""

    def keys(self) -> Records[Key]:
        """Your SSH keys, from GitHub and added here. A pod's own token can list them, but change none."""
        return self._list(Key, "keys")

    def add_key(self, public_key: str, *, title: str | None = None) -> Key:
        """Register the text of an OpenSSH public key. A private key is refused here, and never sent."""
        if keyfiles.is_private(public_key):
            raise DevPodError(
                "Warning: that is a private key. Keep it secret; it was not sent anywhere. "
                "Add the public key, whose file name ends in .pub.",
                "private_key",
            )
        return Key.from_json(self._hub.call("POST", "keys", given(key=public_key.strip(), title=title)))

    def remove_key(self, key: Key | str) -> None:
        """Remove a key by its id or its `SHA256:` fingerprint."""
        wanted = id_of(key)
        if wanted.startswith("SHA256:"):
            wanted = next((each.id for each in self.keys() if each.fingerprint == wanted), wanted)
        self._hub.call("DELETE", route("keys", wanted))

    def ssh_config(self) -> str:
        """A config that `ssh -F` takes. Makes and registers a key if none of yours is on this machine."""
        return ssh_setup.write_config(self._hub, say)[1]

    def install_ssh_config(self) -> bool:
        """Make `ssh devpod` work, by one Include in ~/.ssh/config. Returns whether that file changed."""
        return ssh_setup.install(self._hub, say)

    @staticmethod
    def remove_ssh_config() -> bool:
        """Undo `install_ssh_config`. Returns whether ~/.ssh/config changed."""
        return ssh_setup.uninstall()

    def ssh_command(
        self, command: str | Sequence[str] = (), *, pod: str = DEFAULT_POD, options: Sequence[str] = ()
    ) -> list[str]:
        """ssh's argv, once the pod is ready for it. A string is a shell line; a list arrives as it is."""
        line = command if isinstance(command, str) else shlex.join(command)
        return [*self._openssh("ssh", pod), *options, "--", host_of(pod), *([line] if line else [])]

    def ssh(
        self,
        command: str | Sequence[str],
        *,
        pod: str = DEFAULT_POD,
        input: str = "",
        forward_agent: bool = False,
    ) -> subprocess.CompletedProcess[str]:
        """Run a command in a pod, and return its exit code and output."""
        arguments = self.ssh_command(command, pod=pod, options=["-A"] * forward_agent)
        environment = ssh_setup.environment(self._hub)
        done = subprocess.run(
            arguments, input=input.encode(), capture_output=True, env=environment, check=False
        )
        stdout, stderr = (output.decode(errors="replace") for output in (done.stdout, done.stderr))
        return subprocess.CompletedProcess(arguments, done.returncode, stdout, stderr)

    def copy(self, sources: str | Sequence[str], destination: str, *, progress: bool = False) -> None:
        """Copy files and folders. One side is `:PATH` in the default pod, or `NAME:PATH`.

        Modes and times are kept, and symbolic links are followed. Sources in a pod may be patterns.
        With OpenSSH older than 8.7, the pod's shell reads a path that has quotes, backslashes or variables.
        """
        from ..ssh.copy_stream import stream

        sources = [sources] if isinstance(sources, str) else sources
        copy = plan_copy(sources, destination, windows=sys.platform == "win32")
        command = self.ssh_command(copy.line_in_pod(), pod=copy.pod, options=["-T"])
        environment = ssh_setup.environment(self._hub)
        if not copy.is_spelled_for_a_shell() and stream(copy, command, environment, progress=progress):
            return
        # scp needs nothing of ours in the pod, so it works in one from before an upgrade, or with a broken shell.
        command = [*self._openssh("scp", copy.pod), *scp_options(), "-r", "-p", *copy.scp_operands()]
        stdout = None if progress else subprocess.DEVNULL
        done = subprocess.run(command, stdout=stdout, stderr=subprocess.PIPE, env=environment, check=False)
        if done.returncode:
            cause = done.stderr.decode(errors="replace").replace("\r", "").strip()
            raise DevPodError(f"The copy did not finish. {cause}", "copy_failed")

    def forward(
        self,
        ports: Sequence[int | str],
        *,
        pod: str = DEFAULT_POD,
        on_connect: Callable[[], None] = lambda: None,
    ) -> NoReturn:
        """Forward ports (`6006`, `"16006:6006"`) into a pod until interrupted, reconnecting as needed."""
        forwards = forwarding.parse_ports(ports)
        forwarding.check_free(forwards)
        self._openssh("ssh", pod)
        forwarding.keep_forwarding(self._hub, pod, forwards, on_connect, say)

    def link(self, app: str, pod: str = DEFAULT_POD) -> str:
        """The URL that opens a pod in `vscode`, `cursor`, `zed`, `code`, `jupyter` or `tensorboard`."""
        return editors.link(app, self.pod(pod))

    def open(self, app: str, pod: str = DEFAULT_POD) -> bool:
        """Open a pod in an app, setting up SSH for an editor. Returns whether this machine took the link."""
        current = self.pod(pod)
        editors.link(app, current)
        if not current.active and not Config().auto_start:
            raise tickets.stopped(pod, current.json)
        if app in editors.EDITORS:
            self.install_ssh_config()
        if not current.active:
            current = self.up(pod, again=needs_again(current.json), wait=False)
        if current.state == "queued":
            raise tickets.waiting(pod, current.json)
        if current.state != "running":
            say(f"Waiting for pod {pod} to start.")
            current = self.up(pod)
        return editors.launch(app, current)

    def _openssh(self, program: str, pod: str) -> list[str]:
        command = [openssh(program), "-F", ssh_setup.write_config(self._hub, say)[0]]
        # Asked here so that a stopped pod is one clear error, without ssh's own on top.
        tickets.get_ticket(self._hub, pod, auto_start=Config().auto_start, report=say)
        return command
