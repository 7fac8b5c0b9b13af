"""Which environment variables are users' to set, and how a job's reach its command."""

import re
from collections.abc import Mapping

from devpod_spawner.core.errors import Refusal, quoted

# What a job's command may name with no shell to expand it.
JOB_VARIABLES = (
    *(
        "DEVPOD_OUTPUT_DIR",
        "DEVPOD_JOB_ID",
        "DEVPOD_ATTEMPT",
        "DEVPOD_GRACE",
        "DEVPOD_TIME_LIMIT",
        "DEVPOD_PARAMETERS",
        "DEVPOD_UPSTREAM",
        "DEVPOD_GPUS",
    ),
    *("MASTER_ADDR", "MASTER_PORT", "NNODES", "NODE_RANK", "NPROC_PER_NODE"),
)
REFERENCE = re.compile(r"(?<![$\\])\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", re.ASCII)
# The kernel starts no program with a longer argument, or variable with its name.
_KERNEL_ENTRY_BYTES = 128 * 1024 - 1
# Less a little, for what the hub adds.
MOST_ENTRY_BYTES = 127 * 1024
_MOST_SECRET_BYTES = 64 * 1024

# The job's wrapper sets a variable with this prefix under its own name: see agent/job/variables.py.
_HELD_BACK = "DEVPOD_SET_"
# The loader, the shell and the image's ENTRYPOINT read these before the wrapper runs.
_READ_AT_START = re.compile(r"PATH|LD_\w+|PYTHONHOME|BASH_ENV|BASHOPTS|SHELLOPTS|ENV")
_RESERVED = re.compile(r"JUPYTERHUB_|JPY_|DEVPOD_|NVIDIA_(VISIBLE|MIG|IMEX)|AMD_VISIBLE_DEVICES$")
_FROM_THE_REQUEST = {
    "MASTER_ADDR": "",
    "NODE_RANK": "",
    "MASTER_PORT": " Set master_port instead.",
    "NNODES": " Set nodes instead.",
    "NPROC_PER_NODE": " Set nproc_per_node instead.",
}


def check_variable_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,252}", name):
        raise Refusal(
            "bad_variable",
            f"{quoted(name)} cannot name a variable. Use letters, digits and underscores, with no digit first.",
        )
    if _RESERVED.match(name) or name in _FROM_THE_REQUEST:
        advice = _FROM_THE_REQUEST.get(name) or " Leave it out."
        raise Refusal("bad_variable", f"The variable {name} is the hub's to set.{advice}")


def entry_bytes(name: str, value: str) -> int:
    return len(f"{name}={value}".encode())


def is_read_at_start(name: str) -> bool:
    return bool(_READ_AT_START.fullmatch(name))


def held_back(variables: Mapping[str, str]) -> dict[str, str]:
    """A job's variables for its container, with those renamed that only its wrapper may set."""

    def waits(name: str, value: str) -> bool:
        return is_read_at_start(name) or bool(re.search(r"\$[A-Za-z_{]|^~(/|$)", value))

    return {_HELD_BACK * waits(name, value) + name: value for name, value in variables.items()}


def check_secret(name: str, value: str) -> None:
    """Refuse a secret that would break pods: it reaches every container as it is, before anything of ours runs."""
    check_variable_name(name)
    if (size := len(value.encode())) > _MOST_SECRET_BYTES:
        raise Refusal(
            "too_large",
            f"The value of {name} is {size:,} bytes, and a secret may be {_MOST_SECRET_BYTES:,} (64 KiB). "
            "Keep it in a file in your workspace.",
            "value",
        )
    extends_itself = any(name in match.groups() for match in REFERENCE.finditer(value))
    if name in ("PATH", "PYTHONHOME", "SHELLOPTS") or extends_itself:
        cause = (
            f"${name} in it would stay as text" if extends_itself else "it could keep your pods from starting"
        )
        raise Refusal(
            "bad_variable",
            f"A secret replaces the image's {name} and is never expanded, so {cause}. For a job, use "
            f"--env '{name}=…', which can refer to ${name}. For a pod, export it in ~/.bashrc.",
            "value",
        )


def check_stored_secrets(secrets: Mapping[str, bytes]) -> None:
    """Refuses a start that one of these would break, with an error that would seem to be the image's."""
    for name, value in secrets.items():
        if len(name) + 1 + len(value) > _KERNEL_ENTRY_BYTES:
            problem = f"is {len(value):,} bytes, over the limit of 64 KiB"
        elif name == "PATH" and not {b"/bin", b"/usr/bin"} & set(value.split(b":")):
            problem = "replaces the image's PATH with one that has no shell"
        else:
            continue
        raise Refusal(
            "bad_secret",
            f"Your secret {name} {problem}, so nothing can start with it. Remove it: devpodctl secret rm {name}",
        )
