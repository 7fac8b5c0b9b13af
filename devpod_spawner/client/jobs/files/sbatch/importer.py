"""Turning an sbatch script into a job's options."""

import difflib
import os
import re
import shlex
from collections.abc import Callable
from functools import cache
from typing import Any

from .....agent.common.slurm_options import NAMES
from ....models import Gpu
from ....transport.hub import Hub
from ..job_file import JobFile
from ..tree import Problem
from . import values
from .directives import Directives
from .resources import Resources
from .script import BatchScript

_LOG = "the output is the job's log. To read it: devpodctl logs"
_NODES = "the queue chooses the nodes. --node-selector narrows its choice."
_REASONS = {
    "account": "usage is counted for you and your groups.",
    "begin": "it starts as soon as it fits. --at books a time.",
    "constraint": "--gpu chooses the GPU type, and --node-selector nodes by their labels.",
    "container": "--image chooses the image.",
    "container-image": "--image chooses the image.",
    "error": _LOG,
    "exclude": _NODES,
    "exclusive": "a job has its own GPUs and their share of the node. Ask for all GPUs to get all of it.",
    "mail-user": "notices go to the addresses that you add with: devpodctl notify add",
    "nodelist": _NODES,
    "open-mode": _LOG,
    "output": _LOG,
    "partition": "there is one queue, and --gpu chooses the GPU type.",
    "qos": "--priority chooses a priority class.",
    "signal": "at its time limit the job gets SIGTERM, and then --grace to save. --requeue N runs it again.",
    "tmp": "--scratch gives each node a disk.",
    "wait": "devpodctl run waits unless you add --detach.",
}
# Running the job without these would do what its author meant to prevent.
_REFUSED = {
    "hold": "A job cannot be held. Remove this line, and use --after or --at to start it later.",
    "test-only": "Remove this line, and use --dry-run.",
    "wrap": "Remove this line, and put the command in the script.",
}
_MAIL = {
    "ALL": ["start", "end", "fail"],
    "BEGIN": ["start"],
    "END": ["end"],
    "FAIL": ["fail"],
    "INVALID_DEPEND": ["fail"],
    "TIME_LIMIT": ["fail"],
    "NONE": [],
}
_DEPENDENCIES = {"afterok": "after", "afterany": "after_any", "aftercorr": "after", "after": "after_any"}
_STRICTER = {"aftercorr": "waits for the whole array to succeed", "after": "waits for the job to end"}


def import_script(script: BatchScript, job: JobFile, flags: dict[str, Any], hub: Hub) -> None:
    """Fill in `job`. Of the `flags`, the command becomes the script's arguments, and `gpu` may get its count."""
    try:
        _import(script, job, flags, hub)
    except Problem as problem:
        raise problem.in_file(job.name) from None


def _import(script: BatchScript, job: JobFile, flags: dict[str, Any], hub: Hub) -> None:
    directives, file_name = Directives(script, job), os.path.basename(job.name)
    for name in _REFUSED.keys() & directives.unused.keys():
        raise directives.problem(name, _REFUSED[name])
    arguments = flags.pop("command", [])
    program = re.sub(r"[^\w.+-]", "_", file_name)
    job.options |= {
        "launcher": "slurm",
        "batch_script": script.text,
        "command": [
            "sbatch",
            program,
            *(shlex.split(arguments) if isinstance(arguments, str) else arguments),
        ],
    }
    directives.set("name", directives.take("job-name", str) or file_name, "job-name")
    offered = cache(lambda: [Gpu.from_json(each) for each in hub.call("GET", "gpus")])
    gpu = Resources(directives, flags, offered).settle()
    if "gpu" in flags:
        flags["gpu"] = gpu
    for step in (_time, _least_time, _array, _requeue, _mail, _variables):
        step(directives)
    _dependencies(directives, lambda: _active_jobs_named(flags.get("name") or job.options["name"], hub))
    for name, (_, line) in directives.unused.items():
        job.note(
            line, f"{'-' if len(name) == 1 else '--'}{name[:40]}", f"Not used: {_reason(directives, name)}"
        )
    for line, name, reason in script.passed_over:
        job.note(line, name, f"Not used: {reason}")


def _active_jobs_named(name: str, hub: Hub) -> list[str]:
    return [job["id"] for job in hub.call("GET", "jobs?state=active&limit=10000") if job["name"] == name]


def _reason(directives: Directives, name: str) -> str:
    if name in NAMES:
        return _REASONS.get(name, "it has no counterpart here.")
    if close := difflib.get_close_matches(name.replace("_", "-"), NAMES, n=1, cutoff=0.85):
        raise directives.problem(name, f"Slurm has no such option. Did you mean --{close[0]}?")
    return "it is not an option that we know."


def _time(directives: Directives) -> None:
    if "time" not in directives.unused:
        return
    if limit := directives.take("time", values.duration):
        directives.set("duration", limit, "time")
    else:
        directives.note("time", "The job gets the hub's usual time limit. For a longer one: --for")


def _least_time(directives: Directives) -> None:
    if least := directives.take("time-min", lambda text: values.duration(text, "time-min")):
        directives.set("min_time", least, "time-min")


def _array(directives: Directives) -> None:
    if not (array := directives.take("array", values.array)):
        return
    indices, at_once = array
    directives.set("sweep", {"task": list(map(str, indices))}, "array")
    if at_once:
        directives.set("max_parallel", at_once, "array")
    step = re.search(r":(\d+)", directives.text("array"))
    facts = {"ID": "{{ task }}", "COUNT": len(indices), "MIN": indices[0], "MAX": indices[-1]}
    for name, value in (facts | {"STEP": step[1] if step else 1}).items():
        directives.set_variable(f"SLURM_ARRAY_TASK_{name}", value, "array")


def _requeue(directives: Directives) -> None:
    for name in sorted({"requeue", "no-requeue"} & directives.unused.keys(), key=directives.line):
        directives.take(name, str)
        directives.set("requeue", name == "requeue", name)


def _mail(directives: Directives) -> None:
    if not (kinds := directives.take("mail-type", lambda value: [*filter(None, value.upper().split(","))])):
        return
    if unknown := [kind for kind in kinds if kind not in _MAIL]:
        directives.note("mail-type", f"Not used: {', '.join(unknown)}. There are BEGIN, END and FAIL.")
    if len(unknown) < len(kinds):
        wanted = dict.fromkeys(when for kind in kinds for when in _MAIL.get(kind, ()))
        directives.set("notify", list(wanted) or ["never"], "mail-type")


def _variables(directives: Directives) -> None:
    if folder := directives.take("chdir", str):
        directives.set_variable("SLURM_REMOTE_CWD", folder, "chdir")
    if directives.text("gpu-bind").endswith("none"):
        directives.set_variable("SLURM_GPU_BIND", directives.take("gpu-bind", str), "gpu-bind")
    for entry in filter(None, (directives.take("export", str) or "").split(",")):
        name, equals, value = entry.partition("=")
        if entry.upper() == "ALL":
            directives.note("export", "Not used: ALL. Pass a variable of your shell on with --env NAME.")
        elif equals or name in os.environ:
            directives.set_variable(name, value if equals else os.environ[name], "export")
        elif entry.upper() not in ("NONE", "NIL"):
            directives.note("export", f"Not used: {name[:40]}, which is not set here.")


def _dependencies(directives: Directives, namesakes: Callable[[], list[str]]) -> None:
    waits: dict[str, list[str]] = {}
    for entry in filter(None, (directives.take("dependency", str) or "").split(",")):
        kind, *ids = entry.split(":")
        if kind == "singleton":
            waits.setdefault("after_any", []).extend(namesakes())
            continue
        if kind not in _DEPENDENCIES or not ids or not all(re.fullmatch(r"[\w-]+", each) for each in ids):
            raise directives.problem(
                "dependency",
                f"'{entry[:60]}' cannot be followed. Write afterok:ID, afterany:ID or singleton, with ids from "
                "`devpodctl jobs`, or remove this line and use --after ID.",
            )
        if kind in _STRICTER:
            directives.note("dependency", f"Here, {kind} {_STRICTER[kind]}.")
        waits.setdefault(_DEPENDENCIES[kind], []).extend(ids)
    for option, ids in waits.items():
        if ids:
            directives.set(option, ids, "dependency")
