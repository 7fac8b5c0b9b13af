"""Reading the options of sbatch and srun, as they do. devpodctl reads a script's directives so, and a job its srun."""

from collections.abc import Sequence

# As getopt writes them: `=` takes a value, and `?` takes one only if it is attached.
_SPELLINGS = """
    A,account= accel-bind= acctg-freq= a,array= batch= bb= bbf= bcast? bcast-exclude= b,begin= D,chdir=
    cluster-constraint= M,clusters= comment= compress? C,constraint= container= container-image=
    container-mounts= container-name= container-workdir= contiguous S,core-spec= cores-per-socket= cpu-bind=
    cpu-freq= cpus-per-gpu= c,cpus-per-task= deadline= delay-boot= d,dependency= X,disable-status
    m,distribution= environment= epilog= e,error= exact x,exclude= exclusive? export= export-file= extra=
    B,extra-node-info= get-user-env? gid= gpu-bind= gpu-freq= G,gpus= gpus-per-node= gpus-per-socket=
    gpus-per-task= gres= gres-flags= h,help het-group= hint= H,hold ignore-pbs I,immediate? i,input=
    J,job-name= jobid= K,kill-on-bad-exit? kill-on-invalid-dep= l,label L,licenses= mail-type= mail-user=
    mcs-label= mem= mem-bind= mem-per-cpu= mem-per-gpu= mincpus= mpi= msg-timeout= multi-prog network= nice?
    k,no-kill? no-requeue F,nodefile= w,nodelist= N,nodes= n,ntasks= ntasks-per-core= ntasks-per-gpu=
    ntasks-per-node= ntasks-per-socket= open-mode= o,output= O,overcommit overlap s,oversubscribe parsable
    p,partition= power= prefer= E,preserve-env priority= profile= prolog= propagate? pty q,qos= Q,quiet
    quit-on-interrupt reboot r,relative= requeue reservation= resv-ports? segment= signal= slurmd-debug=
    sockets-per-node= spread-job switches= task-epilog= task-prolog= test-only thread-spec= T,threads=
    threads-per-core= t,time= time-min= tmp= tres-bind= tres-per-task= uid= u,unbuffered use-min-nodes
    v,verbose V,version W,wait= wait-all-nodes= wckey= wrap= x11?
"""
_OLDER_NAMES = {
    "tasks-per-node": "ntasks-per-node",
    "tasks": "ntasks",
    "workdir": "chdir",
    "cpu_bind": "cpu-bind",
}
_TAKES = {each.rpartition(",")[2].rstrip("=?"): each[-1] for each in _SPELLINGS.split()}
_SHORT = {each[0]: each[2:].rstrip("=?") for each in _SPELLINGS.split() if "," in each}
NAMES = frozenset(_TAKES)


class BadOption(Exception):
    """An option that cannot be read or met. The message names it."""


def read_options(
    words: Sequence[str], switches: Sequence[str] = ()
) -> tuple[list[tuple[str, str]], list[str]]:
    """The options, by their full names, and the words after them. `switches` take no value in this program."""
    options, rest = [], list(words)
    while rest and rest[0].startswith("-") and rest[0] != "-":
        word = rest.pop(0)
        if word == "--":
            break
        is_long = word.startswith("--")
        typed, equals, value = word[2:].partition("=") if is_long else (word[1], "", word[2:])
        name = _full_name(typed) if is_long else _SHORT.get(typed, typed)
        takes = "" if name in switches else _TAKES.get(name, "?")
        if takes == "=" and not (equals or value):
            if not rest:
                raise BadOption(f"--{name} needs a value.")
            value = rest.pop(0)
        elif takes not in ("=", "?") and value and not is_long:  # as in -ul
            rest.insert(0, f"-{value}")
            value = ""
        options.append((name, value))
    return options, rest


def whole_number(name: str, value: str, least: int = 1) -> int:
    if not (value.isascii() and value.isdigit() and len(value) < 10 and int(value) >= least):
        advice = " Variables are not filled in there." if "$" in value else ""
        raise BadOption(f"--{name} takes a whole number of {least} or more, not '{value[:40]}'.{advice}")
    return int(value)


def typed_count(name: str, value: str) -> tuple[str | None, int]:
    """The type and the number of GPUs in `2`, `a100:2` or `a100`."""
    kind, _, count = value.rpartition(":")
    if not kind and count[:1].isalpha():
        return count, 1
    return kind or None, whole_number(name, count, least=0)


def gpus_of_gres(gres: str) -> list[str]:
    """What follows each `gpu:` in a list of generic resources."""
    entries = (
        each.removeprefix("gres").lstrip(":/").replace("=", ":").partition(":") for each in gres.split(",")
    )
    return [rest or "1" for name, _, rest in entries if name.lower() == "gpu"]


def spread(tasks: int, nodes: int) -> list[int]:
    """The tasks on each node. The first nodes take what does not divide."""
    return [tasks // nodes + (node < tasks % nodes) for node in range(nodes)]


def _full_name(typed: str) -> str:
    if typed in _TAKES or typed in _OLDER_NAMES:
        return _OLDER_NAMES.get(typed, typed)
    matches = sorted(
        {_OLDER_NAMES.get(name, name) for name in (*_TAKES, *_OLDER_NAMES) if name.startswith(typed)}
    )
    if len(matches) > 1 and not all(each.startswith(matches[0]) for each in matches):
        raise BadOption(f"--{typed} could mean --{' or --'.join(matches[:4])}. Write it out.")
    return matches[0] if matches else typed
