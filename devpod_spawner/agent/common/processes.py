"""Starting, reaping and finding a container's processes."""

import contextlib
import os
import signal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

PR_SET_CHILD_SUBREAPER = 36
SHELLS = {"ash", "bash", "csh", "dash", "fish", "ksh", "sh", "tcsh", "zsh"}
GPU_READER = "devpod-gpus"


class Process(NamedTuple):
    """A running process, as /proc lists it."""

    pid: int
    parent: int
    name: str


def become_init(name: str, signals: Iterable[signal.Signals]) -> None:
    """Adopt orphans, and hold `signals` for sigwaitinfo. Call it before any thread starts."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    rename(name)
    if os.getpid() != 1:
        with contextlib.suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def rename(name: str) -> None:
    """Change this process's name and command line, so that `pkill python` and `pkill -f jupyter` pass it by."""
    with contextlib.suppress(OSError, ValueError):
        Path("/proc/self/comm").write_text(name)
        # Fields 48 and 49 of proc_pid_stat(5) say where the command line is. Python has its own copy.
        start, end = map(int, Path("/proc/self/stat").read_text().split()[47:49])
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            memory.seek(start)
            memory.write(name.encode().ljust(end - start, b"\0")[: end - start])


def container_environment() -> dict[str, str]:
    """The variables that this process was started with. To `os.environ`, Python adds a locale of its own."""
    entries = map(os.fsdecode, Path("/proc/self/environ").read_bytes().split(b"\0"))
    return dict(entry.split("=", 1) for entry in entries if entry.find("=") > 0)


def spawn(
    program: str | Path,
    arguments: Sequence[str],
    environment: Mapping[str, str],
    descriptors: Mapping[int, int] | None = None,
) -> int:
    """Start a process group. `descriptors` maps the child's numbers to ours."""
    return os.posix_spawn(
        program,
        list(arguments),
        environment,
        file_actions=[(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in (descriptors or {}).items()],
        setpgroup=0,
        setsigmask=(),
        setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),  # Python ignores them, and that is inherited
    )


def reap() -> dict[int, int]:
    """The exit codes of the children that have ended, as a shell gives them."""
    ended = {}
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            if not os.WIFSTOPPED(child[1]):  # as one that we trace may be
                code = os.waitstatus_to_exitcode(child[1])
                ended[child[0]] = code if code >= 0 else 128 - code
    return ended


def send_signal(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def descendants() -> list[Process]:
    """All processes below this one but the GPU reader, which may be stuck in the driver and must delay no stop."""
    children: dict[int, list[Process]] = {}
    for process in all_processes():
        children.setdefault(process.parent, []).append(process)
    found = [child for child in children.pop(os.getpid(), []) if child.name != GPU_READER]
    for process in found:
        found.extend(children.pop(process.pid, []))
    return found


def children_named(pid: int, name: str) -> list[int]:
    """The children of a process's first thread that have this name, found without a look at every process."""
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return [
            int(each) for each in children if Path(f"/proc/{each}/comm").read_bytes().strip() == name.encode()
        ]
    except OSError:
        return []


def cpu_seconds(pid: int) -> float | None:
    """A process's own CPU time, without its children's. A zombie still has it."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    except (OSError, IndexError):
        return None


def command_line(pid: int) -> list[str]:
    try:
        return os.fsdecode(Path(f"/proc/{pid}/cmdline").read_bytes()).rstrip("\0").split("\0")
    except OSError:
        return [""]


def is_shell(process: Process) -> bool:
    # A script's process is named after the script.
    return os.path.basename(command_line(process.pid)[0]).lstrip("-") in SHELLS


def is_sshd(process: Process) -> bool:
    return any(
        word.startswith(("sshd: ", "sshd-session: ", "sshd-auth: ")) for word in command_line(process.pid)
    )


def all_processes() -> Iterator[Process]:
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError):
            head, _, tail = os.fsdecode(Path(f"/proc/{pid}/stat").read_bytes()).rpartition(")")
            state, parent, *_ = tail.split()
            # A process whose first thread has ended reads as a zombie while the others run.
            if state != "Z" or len(os.listdir(f"/proc/{pid}/task")) > 1:
                yield Process(int(pid), int(parent), head.partition("(")[2])
