"""The arguments of `cp`, as scp takes them."""

import glob
import json
import os
import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress

from ...agent.sync.read_only import make_writable, read_only_files
from ..errors import DevPodError
from ..names import host_of, pod_of

_IN_A_POD = re.compile(r"([a-z0-9-]*(?:_[0-9]+)?):(.*)", re.DOTALL)
_HOW = "Write a path in a pod as :PATH, or NAME:PATH for a named pod."


def plan_copy(sources: Sequence[str], destination: str, *, windows: bool) -> tuple[str, list[str]]:
    """The pod, and scp's operands."""
    places = [_place(path, windows) for path in (*sources, destination)]
    *source_pods, destination_pod = (pod for pod, _path in places)
    if len(set(source_pods)) != 1:
        raise DevPodError(
            f"Give sources that are all on this machine, or all in one pod. {_HOW}", "bad_usage"
        )
    pod = source_pods[0] or destination_pod
    if not pod or (source_pods[0] and destination_pod):
        raise DevPodError(f"One side must be in a pod, and the other on this machine. {_HOW}", "bad_usage")
    return pod, [
        f"{host_of(pod)}:{path}" if is_remote else _local(path, windows) for is_remote, path in places
    ]


def agent_line(*arguments: str) -> str:
    """The shell line for one of the commands in agent/sync/main.py."""
    return shlex.join(["/opt/devpod/libexec/agent", "sync", *arguments])


def unlock_earlier_copies(operands: Sequence[str], pod: str, run: Callable[[str, str], str]) -> None:
    """Let scp write over its earlier copies of read-only files. `run` runs a line in the pod, with that input."""
    *sources, destination = operands
    prefix = f"{host_of(pod)}:"
    if destination.startswith(prefix):
        if names := list(read_only_files(sources)):
            run(agent_line("make-writable", destination.removeprefix(prefix)), json.dumps(names))
        return
    sources = [source.removeprefix(prefix) for source in sources]
    patterns = (posixpath.basename(source.rstrip("/")) for source in sources)
    copies = (path for each in patterns for path in glob.glob(f"{glob.escape(destination)}/{each}"))
    if any(read_only_files(copies if os.path.isdir(destination) else [destination])):
        with suppress(ValueError):  # a pod from before this, where scp says what it cannot write
            answer = run(agent_line("read-only", *sources), "")
            make_writable(destination, json.loads(answer.rstrip().rpartition("\n")[2]))


def advice_after(cause: str, pod: str) -> str:
    """What to add to scp's own words for a failure."""
    if not re.search(r"scp: Connection closed|lost connection", cause):
        return ""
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
