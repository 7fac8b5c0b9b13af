"""The arguments of `cp`."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import DevPodError
from ..names import host_of, pod_of
from ..programs import scp_uses_a_shell

_IN_A_POD = re.compile(r"([a-z0-9-]*(?:_[0-9]+)?):(.*)", re.DOTALL)
_HOW = "Write a path in a pod as :PATH, or NAME:PATH for a named pod."


class Copy(NamedTuple):
    """What to copy. Each path is spelled for the machine that it is on."""

    pod: str
    is_upload: bool
    sources: list[str]
    destination: str

    def line_in_pod(self) -> str:
        return (
            agent_line("copy-in", self.destination)
            if self.is_upload
            else agent_line("copy-out", *self.sources)
        )

    def is_spelled_for_a_shell(self) -> bool:
        """Whether a path in the pod has quotes or variables, which the user's scp would have a shell read."""
        in_pod = self.destination if self.is_upload else "".join(self.sources)
        return bool(re.search(r"""['"\\$`{]""", in_pod)) and scp_uses_a_shell()

    def scp_operands(self) -> list[str]:
        host = f"{host_of(self.pod)}:"
        sources = self.sources if self.is_upload else [host + source for source in self.sources]
        return [*sources, host * self.is_upload + self.destination]


def plan_copy(sources: Sequence[str], destination: str, *, windows: bool) -> Copy:
    places = [_place(path, windows) for path in (*sources, destination)]
    *source_pods, destination_pod = (pod for pod, _path in places)
    if len(set(source_pods)) != 1:
        raise DevPodError(
            f"Give sources that are all on this machine, or all in one pod. {_HOW}", "bad_usage"
        )
    pod = source_pods[0] or destination_pod
    if not pod or (source_pods[0] and destination_pod):
        raise DevPodError(f"One side must be in a pod, and the other on this machine. {_HOW}", "bad_usage")
    paths = [path if is_remote else _local(path, windows) for is_remote, path in places]
    return Copy(pod, bool(destination_pod), paths[:-1], paths[-1])


def agent_line(*arguments: str) -> str:
    """The shell line for one of the commands in agent/sync/main.py."""
    return shlex.join(["/opt/devpod/libexec/agent", "sync", *arguments])


def advice_after_a_cut(pod: str) -> str:
    return (
        "\nA file that was on its way is incomplete. To go on from there, run `devpodctl ssh-config`, "
        f"and copy with `rsync -aP`, for which a path in the pod is {host_of(pod)}:PATH."
    )


def _place(path: str, windows: bool) -> tuple[str | None, str]:
    match = _IN_A_POD.fullmatch(path)
    if not match or (windows and len(match[1]) == 1):  # a drive
        return None, path
    return pod_of(match[1]), match[2]


def _local(path: str, windows: bool) -> str:
    """Spell a local path so that scp takes no leading dash for an option, and no early colon for a host."""
    return path if path.startswith("/") or (windows and re.match(r"\\|.:", path)) else f"./{path}"
